"""Linear regression with a parameter server, in the standard library alone."""

import json
import os
import random
import socket
import socketserver
import threading

TRUE_WEIGHTS = [2.0, -3.0, 0.5]
LEARNING_RATE = 0.05
BATCH = 32


def serve() -> None:
    """Answer each gradient, a line of JSON, with the new weights."""
    weights = [0.0] * len(TRUE_WEIGHTS)
    lock = threading.Lock()

    class Handler(socketserver.StreamRequestHandler):
        def handle(self) -> None:
            for line in self.rfile:
                with lock:
                    for i, slope in enumerate(json.loads(line)):
                        weights[i] -= LEARNING_RATE * slope
                    reply = json.dumps(weights)
                self.wfile.write(f"{reply}\n".encode())

    class Server(socketserver.ThreadingTCPServer):
        allow_reuse_address = True
        daemon_threads = True

    address = (os.environ["BIREME_HOST"], int(os.environ["BIREME_PORT"]))
    with Server(address, Handler) as server:
        print(f"serving {len(weights)} weights")
        server.serve_forever()


def predict(weights: "list[float]", features: "list[float]") -> float:
    return sum(weights[i] * feature for i, feature in enumerate(features))


def train() -> None:
    data = random.Random(int(os.environ["BIREME_INDEX"]))
    steps = int(os.environ["STEPS"])
    host, port = os.environ["BIREME_ENDPOINTS_PSERVER"].split(",")[0].rsplit(":", 1)
    with socket.create_connection((host, int(port))) as connection:
        replies = connection.makefile()
        gradient = [0.0] * len(TRUE_WEIGHTS)
        for step in range(1, steps + 1):
            connection.sendall(f"{json.dumps(gradient)}\n".encode())
            weights = json.loads(replies.readline())
            loss, gradient = 0.0, [0.0] * len(weights)
            for _ in range(BATCH):
                features = [data.gauss(0, 1) for _ in weights]
                label = predict(TRUE_WEIGHTS, features) + data.gauss(0, 0.1)
                error = predict(weights, features) - label
                loss += error**2 / BATCH
                for i, feature in enumerate(features):
                    gradient[i] += 2 * error * feature / BATCH
            if step in (1, steps) or step % 50 == 0:
                print(f"step {step} loss: {loss:.4f}")


if __name__ == "__main__":
    if os.environ["BIREME_ROLE"] == "pserver":
        serve()
    else:
        train()
