"""``longtail serve``: a model behind TensorFlow Serving's REST protocol."""

import gc
import ipaddress
import socket
import sys

from longtail.errors import LongtailError, needing_extra
from longtail.serving.following import Follower
from longtail.training.reporter import Reporter

with needing_extra("serve", "longtail serve"):
    import uvicorn

    from longtail.serving.app import Options, make_app

__all__ = ["Follower", "Options", "make_app", "serve"]


def serve(follower: Follower, options: Options, host: str, port: int, reporter: Reporter) -> None:
    """Answer requests until a signal comes."""
    try:
        listener = socket.create_server(
            (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET, backlog=2048
        )
    except OSError as error:
        raise LongtailError(f"Cannot listen on {host}, port {port}: {error.strerror}.") from None
    address, port = listener.getsockname()[:2]
    if not (options.token or ipaddress.ip_address(address).is_loopback):
        reporter.note("Anyone who can reach this port can use the model. Set a token with --token-file.")
    config = uvicorn.Config(
        make_app(follower, options),
        log_level="warning",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        ws="none",
        timeout_keep_alive=75,  # Longer than a load balancer's, or it would meet closed connections.
        timeout_graceful_shutdown=10,
    )
    config.load()
    gc.collect()
    gc.freeze()  # Or each full collection would stall requests for a tenth of a second.
    sys.setswitchinterval(0.001)  # Or a reload would keep them waiting 5 ms at a time.
    base = f"http://{f'[{address}]' if ':' in address else address}:{port}"
    reporter.note(f"Serving {base}/v1/models/{options.name}:predict. See {base}/docs.")
    with listener, follower.following():
        uvicorn.Server(config).run([listener])
