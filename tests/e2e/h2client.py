"""HTTP/2 clients that never hide a lost request."""

import dataclasses
import socket

import h2.config
import h2.connection
import h2.errors
import h2.events
import hyperframe.frame

from harness import PATIENCE, trusting_context

REFUSED_STREAM = h2.errors.ErrorCodes.REFUSED_STREAM
CONTEXT = trusting_context()
CONTEXT.set_alpn_protocols(["h2"])
CONTEXT.set_ecdh_curve("prime256v1")


class StreamReset(ConnectionError):
    """The server reset a stream whose response was incomplete."""


class NotProcessed(ConnectionError):
    """The server has said that it did nothing with the request, so it may be sent again."""


@dataclasses.dataclass
class Reply:
    status: int = 0
    headers: dict = dataclasses.field(default_factory=dict)
    body: bytearray = dataclasses.field(default_factory=bytearray)
    interim: list = dataclasses.field(default_factory=list)
    is_complete: bool = False
    reset_code: int | None = None


class Protocol(h2.connection.H2Connection):
    """The library takes any GOAWAY for the end of the connection, though RFC 9113 lets streams finish after it."""

    def _receive_goaway_frame(self, frame):
        event = h2.events.ConnectionTerminated()
        event.error_code, event.last_stream_id = frame.error_code, frame.last_stream_id
        return [], [event]


class Connection:
    """One connection. `checks=False` lets it send fields that the protocol forbids."""

    def __init__(self, port, checks=True):
        sock = socket.create_connection(("127.0.0.1", port), timeout=PATIENCE)
        sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.sock = CONTEXT.wrap_socket(sock, server_hostname="localhost")
        assert self.sock.selected_alpn_protocol() == "h2"
        options = {"validate_outbound_headers": checks, "normalize_outbound_headers": checks}
        self.protocol = Protocol(h2.config.H2Configuration(header_encoding="latin-1", **options))
        self.replies = {}
        self.goaways = []
        self.opens_windows = True
        self.protocol.initiate_connection()
        self.flush()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.sock.close()

    def flush(self):
        if data := self.protocol.data_to_send():
            self.sock.sendall(data)

    def send_frames(self, *frames: hyperframe.frame.Frame):
        self.sock.sendall(self.protocol.data_to_send() + b"".join(frame.serialize() for frame in frames))

    def open(self, method, path, headers=(), has_body=False):
        """Queues a request's head, and returns its stream."""
        stream = self.protocol.get_next_available_stream_id()
        pseudo = [(":method", method), (":scheme", "https"), (":authority", "localhost"), (":path", path)]
        fields = headers.items() if isinstance(headers, dict) else headers
        self.protocol.send_headers(stream, [*pseudo, *((name, str(value)) for name, value in fields)], not has_body)
        self.replies[stream] = Reply()
        return stream

    def send_body(self, stream, body, is_last=True):
        """Stops early if the server has finished with the stream."""
        rest = memoryview(body)
        while not self._is_settled(stream):
            window = self.protocol.local_flow_control_window(stream)
            size = min(len(rest), window, self.protocol.max_outbound_frame_size)
            if size == 0 and rest:
                self.receive()
                continue
            self.protocol.send_data(stream, bytes(rest[:size]), end_stream=is_last and size == len(rest))
            self.flush()
            if not (rest := rest[size:]):
                return

    def receive(self):
        """Sends what is queued, and reads once."""
        self.flush()
        if not (data := self.sock.recv(65536)):
            raise ConnectionError("the server closed the connection")
        for event in self.protocol.receive_data(data):
            self._note(event, self.replies.get(getattr(event, "stream_id", 0), Reply()))

    def _note(self, event, reply):
        if isinstance(event, h2.events.ResponseReceived):
            reply.headers = dict(event.headers)
            reply.status = int(reply.headers[":status"])
        elif isinstance(event, h2.events.InformationalResponseReceived):
            reply.interim.append(int(dict(event.headers)[":status"]))
        elif isinstance(event, h2.events.DataReceived):
            reply.body += event.data
            if self.opens_windows:
                self.protocol.acknowledge_received_data(event.flow_controlled_length, event.stream_id)
        elif isinstance(event, h2.events.StreamEnded):
            reply.is_complete = True
        elif isinstance(event, h2.events.StreamReset):
            reply.reset_code = event.error_code
        elif isinstance(event, h2.events.ConnectionTerminated):
            self.goaways.append(event)

    def _is_disowned(self, stream):
        return self.replies[stream].reset_code == REFUSED_STREAM or any(stream > g.last_stream_id for g in self.goaways)

    def _is_settled(self, stream):
        reply = self.replies[stream]
        return reply.is_complete or reply.reset_code is not None or self._is_disowned(stream)

    def receive_until(self, condition):
        while not condition():
            self.receive()

    def reply(self, stream):
        """Waits for the whole response."""
        self.receive_until(lambda: self._is_settled(stream))
        if not self.replies[stream].is_complete:
            raise NotProcessed() if self._is_disowned(stream) else StreamReset(self.replies[stream].reset_code)
        return self.replies.pop(stream)

    def start(self, method, path, body=None, headers=()):
        stream = self.open(method, path, headers, has_body=body is not None)
        if body is not None:
            self.send_body(stream, body)
        return stream

    def request(self, method, path, body=None, headers=()):
        return self.reply(self.start(method, path, body, headers))

    def get(self, path, headers=()):
        return self.request("GET", path, headers=headers)


class Client:
    """Moves to a new connection after a GOAWAY, and sends again only what the server has said it did not process. Any
    other failure is an exception. Keep it busy: like a browser's, its connection must be read to notice a GOAWAY."""

    def __init__(self, port):
        self.port = port
        self.connection = Connection(port)
        self.connection_count = 1
        self.resent_count = 0

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    def close(self):
        self.connection.close()

    def requests(self, requests):
        """Sends every (method, path, body) at once, and returns their replies in order."""
        replies = {}
        for _ in range(100):
            if self.connection.goaways:
                self.connection.close()
                self.connection = Connection(self.port)
                self.connection_count += 1
            streams = {n: self.connection.start(*request) for n, request in enumerate(requests) if n not in replies}
            for number, stream in streams.items():
                try:
                    replies[number] = self.connection.reply(stream)
                except NotProcessed:
                    self.resent_count += 1
            if len(replies) == len(requests):
                return [replies[number] for number in range(len(requests))]
        raise ConnectionError("refused a hundred times")

    def request(self, method, path, body=None, headers=()):
        return self.requests([(method, path, body, headers)])[0]

    def get(self, path, headers=()):
        return self.request("GET", path, headers=headers)
