"""Answers the requests that commands send to a mount's control socket.

server     Accepts connections, and turns each request's result or error into a reply
channel    Sends and receives the messages of one connection
handlers   Has one method for each request: add a new request here
status     Encodes the reply to `status`
changes    Streams the changes that a `changes` request asks for
history    Brings the history up to date for its commands
execute    Runs the command of an `exec` request in the sandbox, with or without a terminal
command_script   The shell script that starts that command
"""
