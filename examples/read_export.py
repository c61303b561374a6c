"""Prints the table `users` of model.safetensors, which `gradwire checkpoint export` has written."""

from safetensors.numpy import load_file

model = load_file("model.safetensors")
users = dict(zip(model["users.keys"].tolist(), model["users.values"], strict=True))

for key, row in sorted(users.items()):
    print(key, *(f"{value:.2f}" for value in row))
