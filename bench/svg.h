#pragma once

#include <iomanip>
#include <sstream>
#include <string>
#include <string_view>

namespace gradwire::bench {

// The few shapes that a chart needs. `classes` are the style sheet's, and any text stays text.
class Svg {
 public:
  Svg() { body_ << std::fixed << std::setprecision(1); }

  void Text(double x, double y, std::string_view classes, std::string_view text) {
    body_ << "<text x='" << x << "' y='" << y << "' class='" << classes << "'>" << Escaped(text)
          << "</text>\n";
  }
  void Box(double x, double y, double width, double height, std::string_view classes) {
    body_ << "<rect x='" << x << "' y='" << y << "' width='" << width << "' height='" << height
          << "' rx='2' class='" << classes << "'/>\n";
  }
  void Line(double x1, double y1, double x2, double y2, std::string_view classes) {
    body_ << "<line x1='" << x1 << "' y1='" << y1 << "' x2='" << x2 << "' y2='" << y2 << "' class='"
          << classes << "'/>\n";
  }

  std::string Document(int width, int height, std::string_view title,
                       std::string_view style) const {
    std::ostringstream out;
    out << "<svg xmlns='http://www.w3.org/2000/svg' role='img' width='" << width << "' height='"
        << height << "' viewBox='0 0 " << width << " " << height << "'>\n<title>" << Escaped(title)
        << "</title>\n<style>" << style << "</style>\n"
        << "<rect width='100%' height='100%' rx='8' class='page'/>\n"
        << body_.str() << "</svg>\n";
    return out.str();
  }

 private:
  // Labels are ASCII, so any other byte is from a host's name, and may not be valid in XML.
  static std::string Escaped(std::string_view text) {
    std::string escaped;
    for (const char c : text) {
      if (c == '<' || c == '>' || c == '&') {
        escaped += "&#" + std::to_string(c) + ";";
      } else {
        escaped += c >= ' ' && c <= '~' ? c : '?';
      }
    }
    return escaped;
  }

  std::ostringstream body_;
};

}  // namespace gradwire::bench
