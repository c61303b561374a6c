"""Calls a named handler on the first worker. Run it by itself, or under `gradwire run`."""

import gradwire as gw

with gw.connect(handlers={"shout": lambda request: request.payload.upper()}) as job:
    print(job.send_message("worker/0", "shout", "hello").decode())
