#include "wire/frame.h"

#include <gtest/gtest.h>

#include <random>

#include "wire/codec.h"

namespace gradwire::wire {
namespace {

fb::Entry RequestEntry(uint64_t payload, uint32_t piece, uint32_t head,
                       fb::EntryKind kind = fb::EntryKind::Request) {
  return {1, 2, payload, piece, head, 0, 1000, fb::Method::Message, kind, 0, 0};
}

Frames Sample() {
  FrameWriter writer;
  writer.Add(RequestEntry(3, 3, 4), "echo", Buffer::Copy("abc"), 0);
  writer.Add(RequestEntry(uint64_t{5} << 30, 9000, 0), "", Buffer::Copy(std::string(9001, 'x')), 1);
  Frames frames;
  writer.Finish({.job = 9, .sender = {Role::kWorker, 3}, .sequence = 1}, frames);
  return frames;
}

TEST(FrameTest, SmallPiecesShareAFrameAndLengthsHave64Bits) {
  const Frames frames = Sample();
  ASSERT_EQ(frames.size(), 3);
  ReadMessage message;
  ASSERT_TRUE(ReadFrames(frames, message).ok());
  EXPECT_EQ(message.header.sender.ToString(), "worker/3");
  EXPECT_EQ(message.entries.at(0).head, "echo");
  EXPECT_EQ(message.entries.at(0).piece, "abc");
  EXPECT_EQ(message.entries.at(1).entry->payload_bytes(), uint64_t{5} << 30);
  EXPECT_EQ(message.entries.at(1).frame, &frames[2]);
}

TEST(FrameTest, TheHeaderSaysWhoseAFrameIsBeforeItArrives) {
  Frames frames = Sample();
  EXPECT_EQ(EntryOfNextFrame(frames), nullptr);
  frames.pop_back();
  ASSERT_NE(EntryOfNextFrame(frames), nullptr);
  EXPECT_EQ(EntryOfNextFrame(frames)->piece_bytes(), 9000);
  frames.pop_back();
  EXPECT_EQ(EntryOfNextFrame(frames), nullptr) << "that is the packed frame";
}

TEST(FrameTest, WhatTheVerifierLetsPassIsChecked) {
  ReadMessage message;
  for (const fb::Entry& entry : {RequestEntry(0, 0, 0, static_cast<fb::EntryKind>(9)),
                                 RequestEntry(UINT64_MAX, 0, 0), RequestEntry(0, 0, 5)}) {
    FrameWriter writer;
    writer.Add(entry, "", {}, 0);
    Frames frames;
    writer.Finish({}, frames);
    EXPECT_EQ(ReadFrames(frames, message).code(), Code::kInvalidArgument);
  }
  Frames frames = Sample();
  frames[2] = frames[2].Slice(0, 8999);
  EXPECT_FALSE(ReadFrames(frames, message).ok());
  frames.pop_back();
  EXPECT_FALSE(ReadFrames(frames, message).ok());
  EXPECT_FALSE(ReadFrames({}, message).ok());
  EXPECT_FALSE(
      ReadFrames({Buffer::Copy(" " + std::string(frames[0].text())).Slice(1, 1000)}, message).ok());
}

TEST(FrameTest, AnotherVersionIsNamed) {
  for (const int version : {1, 3}) {
    flatbuffers::FlatBufferBuilder builder;
    fb::FinishHeaderBuffer(builder, fb::CreateHeader(builder, version));
    ReadMessage message;
    const Status status = ReadFrames({Buffer::Copy(Finished(builder))}, message);
    EXPECT_EQ(status.code(), Code::kFailedPrecondition);
    EXPECT_NE(status.message().find("protocol version " + std::to_string(version)),
              std::string::npos);
  }
}

TEST(FrameTest, ADamagedHeaderIsRefusedOrReadWithinItsFrames) {
  std::mt19937 random(1);
  int refused = 0;
  for (int round = 0; round < 5000; ++round) {
    Frames frames = Sample();
    frames[0].bytes()[random() % frames[0].size()] = static_cast<std::byte>(random());
    ReadMessage message;
    if (!ReadFrames(frames, message).ok()) {
      ++refused;
      continue;
    }
    for (const ReadEntry& read : message.entries)
      ASSERT_EQ(read.piece.size(), read.entry->piece_bytes());
  }
  EXPECT_GT(refused, 1000);
}

}  // namespace
}  // namespace gradwire::wire
