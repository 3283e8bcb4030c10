"""An HTTP proxy in front of an S3 server, which records the requests and makes chosen ones fail.

An action is a function that takes a Request. It returns the Reply, or None to reset the connection.
"""
import contextlib
import hashlib
import hmac
import http.client
import math
import re
import socket
import struct
import threading
from dataclasses import dataclass, field
from urllib.parse import parse_qsl, unquote

from .machine import wait_until
from .relay import Listener
from .s3 import SECRET_KEY, environment

CONDITIONS = ("if-match", "if-none-match")
PER_CONNECTION = ("connection", "expect", "transfer-encoding")


@dataclass
class Reply:
    status: int
    headers: dict = field(default_factory=dict)
    body: bytes = b""


class Request:
    """`key` lacks the bucket, and header names are in lower case. `status` is the server's, once it has answered."""

    def __init__(self, method, target, headers, body, server):
        self.method, self.target, self.headers, self.body, self._server = method, target, headers, body, server
        path, _, query = target.partition("?")
        self.key = unquote(path[1:].partition("/")[2])
        self.query = dict(parse_qsl(query, keep_blank_values=True))
        self.size, self.status = len(body), None

    @property
    def is_upload(self):
        """Whether it carries the bytes of an object or of a part."""
        return self.method == "PUT" and "x-amz-copy-source" not in self.headers

    @property
    def publishes(self):
        """Whether it makes an object that is not one of canny's hidden ones."""
        makes_object = self.method == ("POST" if "uploadId" in self.query else "PUT")
        return makes_object and ".canny-" not in self.key

    def __repr__(self):
        return f"{self.method} {self.target[:150]} ({self.size} bytes): {self.status}"


def forward(request):
    """Passes the request to the server. This is the default action."""
    server = request._server
    server.putrequest(request.method, request.target, skip_host=True, skip_accept_encoding=True)
    for name, value in request.headers.items():
        if name not in PER_CONNECTION:
            server.putheader(name, value)
    # A server that refuses a request may close the connection before it has read the body.
    with contextlib.suppress(ConnectionError):
        server.endheaders(request.body)
    response = server.getresponse()
    request.status = response.status
    return Reply(response.status, {name.lower(): value for name, value in response.getheaders()}, response.read())


def error(status, code):
    document = f"<Error><Code>{code}</Code><Message>The proxy made this up.</Message></Error>"
    return Reply(status, {"content-type": "application/xml"}, b'<?xml version="1.0"?>\n' + document.encode())


def unavailable(_):
    return error(503, "SlowDown")


def reset(_):
    return None


def error_in_200(request):
    """The read of an object gets a 500 instead, since any bytes would be valid there."""
    reads_object = request.method in ("GET", "HEAD") and request.key and not request.query
    return error(500 if reads_object else 200, "InternalError")


def lose_reply(request):
    forward(request)


def corrupt(request):
    middle = len(request.body) // 2
    request.body = request.body[:middle] + bytes([request.body[middle] ^ 1]) + request.body[middle + 1:]
    return forward(request)


def ignore_conditions(names=CONDITIONS):
    def action(request):
        request.headers = {name: value for name, value in request.headers.items() if name not in names}
        _sign_again(request)
        return forward(request)
    return action


def after(hook, action=forward):
    """Calls hook(), and then does the action."""
    def both(request):
        hook()
        return action(request)
    return both


class Pause:
    """An action that holds requests until release(), and then does another action."""

    def __init__(self, then):
        self._then, self._released, self.held = then, threading.Event(), []

    def __call__(self, request):
        self.held.append(request)
        self._released.wait()
        return self._then(request)

    def wait(self):
        """Returns the first request that is held."""
        return wait_until(lambda: self.held, 60, "the request to be held")[0]

    def release(self):
        self._released.set()


@dataclass
class Rule:
    action: object
    matches: object
    skip: int
    times: float
    hits: list = field(default_factory=list)


class Proxy:
    """`env` sends a client through it. `requests` has all requests so far, without their bodies."""

    def __init__(self, server_port):
        self.requests, self._rules, self._pauses, self._failures = [], [], [], []
        self._server_port, self._lock = server_port, threading.Lock()
        self._listener = Listener(self._serve)
        self.port = self._listener.port
        self.env = environment(self.port)

    def on(self, action, matches=lambda request: True, skip=0, times=1):
        """Lets `skip` matching requests pass, and acts on the next `times`. The result lists those in `hits`."""
        self._rules.append(rule := Rule(action, matches, skip, times))
        return rule

    def always(self, action, matches=lambda request: True, skip=0):
        return self.on(action, matches, skip, math.inf)

    def pause(self, then=forward):
        """Returns a Pause that ends at clear(), if not before."""
        self._pauses.append(pause := Pause(then))
        return pause

    def clear(self):
        """Removes the rules, ends the pauses, and forgets the requests."""
        with self._lock:
            self._rules, self.requests = [], []
        while self._pauses:
            self._pauses.pop().release()

    def settle(self):
        """Waits until the server has done all that was sent by clients that have ended."""
        self._listener.wait_until_idle()

    def close(self):
        self.clear()
        self._listener.close()
        if self._failures:
            raise self._failures[0]

    def _choose_action(self, request):
        with self._lock:
            self.requests.append(request)
            for rule in self._rules:
                if len(rule.hits) < rule.times and rule.matches(request):
                    rule.skip -= 1
                    if rule.skip < 0:
                        rule.hits.append(request)
                        return rule.action
        return forward

    def _serve(self, client):
        server = http.client.HTTPConnection("127.0.0.1", self._server_port)
        with client.makefile("rb") as stream, contextlib.closing(server):
            while request := _read_request(stream, client, server):
                try:
                    reply = self._choose_action(request)(request)
                except (ConnectionError, http.client.HTTPException):
                    reply = None
                except Exception as failure:
                    self._failures.append(failure)
                    reply = None
                request.body = None
                if not reply:
                    client.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
                    return
                if reply.status >= 300:
                    server.close()
                client.sendall(_encode(reply, request))


def _read_request(stream, client, server):
    """Returns None if the client has gone."""
    words = stream.readline().decode("latin-1").split()
    headers = {}
    while (line := stream.readline().decode("latin-1")) != "\r\n":
        if not line:
            return None
        name, _, value = line.partition(":")
        headers[name.lower()] = value.strip()
    assert "transfer-encoding" not in headers
    if "expect" in headers:
        client.sendall(b"HTTP/1.1 100 Continue\r\n\r\n")
    size = int(headers.get("content-length", 0))
    body = stream.read(size)
    return Request(words[0], words[1], headers, body, server) if len(body) == size else None


def _encode(reply, request):
    headers = {name: value for name, value in reply.headers.items() if name not in PER_CONNECTION}
    if request.method != "HEAD" or "content-length" not in headers:
        headers["content-length"] = len(reply.body)
    lines = [f"HTTP/1.1 {reply.status} {http.client.responses[reply.status]}",
             *(f"{name}: {value}" for name, value in headers.items()), "", ""]
    return "\r\n".join(lines).encode("latin-1") + (b"" if request.method == "HEAD" else reply.body)


def _sign_again(request):
    """A server refuses a request that lacks one of its signed headers."""
    headers = request.headers
    access, scope, signed = re.search(r"Credential=(\w+)/([^,]+), ?SignedHeaders=([^,]+)",
                                      headers["authorization"]).groups()
    names = [name for name in signed.split(";") if name in headers]
    path, _, query = request.target.partition("?")
    pairs = sorted(pair.partition("=")[::2] for pair in query.split("&") if pair)
    canonical = "\n".join([request.method, path, "&".join(map("=".join, pairs)),
                           *(f"{name}:{headers[name]}" for name in names), "", ";".join(names),
                           headers["x-amz-content-sha256"]])
    text = f"AWS4-HMAC-SHA256\n{headers['x-amz-date']}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
    digest = f"AWS4{SECRET_KEY}".encode()
    for part in *scope.split("/"), text:
        digest = hmac.digest(digest, part.encode(), "sha256")
    headers["authorization"] = (f"AWS4-HMAC-SHA256 Credential={access}/{scope}, SignedHeaders={';'.join(names)}, "
                                f"Signature={digest.hex()}")
