"""A loopback stand-in for E2B: the control plane, the proxy, and envd's process calls for one sandbox.

It has the traps of the service and of envd 0.6:

- `connect` resumes a paused sandbox, and moves a running one's end to at least 300 s from now.
- At its end the sandbox is killed, or paused with --on-timeout=pause.
- With --auto-resume, any request to envd resumes it, /health included.
- The proxy answers 502 both for a paused sandbox and for one that is gone, and 409 during a change.
- A pause breaks every stream. The processes live on, frozen.
- A process outlives its stream, with its input open, and its output is then lost.
- It shares envd's process group, a signal reaches it alone, and a request's timeout kills it.
- It has not ended while a background job holds its output open.

Beside the orders of `tests.standins.faults`, it takes:

{"status": STATUS}         running, stopped (paused), changing, deleted or gone
{"ends_in": SECONDS}       move its end, as its owner can
{"mute_streams": true}     the open streams fall silent, and a pause does not break them
{"drop_watches": true}     end every stream, with no word of its process's end

Routes are named like "GET /sandboxes/{sid}" and "Start". GUESS marks what neither the SDK nor envd's source says.
Not served: envd's file calls, and attaching to a process. Kit uses none of them.
"""
