"""Stands in for `ssh` in rclone's sftp backend: joins stdin and stdout to a loopback port."""

import os
import socket
import sys
import threading

link = socket.create_connection(("127.0.0.1", int(sys.argv[1])))
link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)


def upload():
    try:
        while data := os.read(0, 1 << 18):
            link.sendall(data)
    finally:
        os._exit(0)


threading.Thread(target=upload).start()
try:
    while data := link.recv(1 << 18):
        sys.stdout.buffer.write(data)
        sys.stdout.buffer.flush()
finally:
    os._exit(0)
