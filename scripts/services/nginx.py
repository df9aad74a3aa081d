"""Debian's nginx as a shared cache."""

import os
import shutil
from pathlib import Path

from scripts.services.processes import Service, free_port, is_listening

PLAIN_SERVER = """
server {{
    listen 127.0.0.1:{port};
    root "{root}";
    dav_methods PUT;
    create_full_put_path on;
    client_max_body_size 0;
    {extra}
}}
"""
_CONFIGURATION = """
daemon off;
master_process off;
pid "{folder}/nginx.pid";
events {{}}
http {{
    access_log "{folder}/access.log";
    client_body_temp_path "{folder}/body";
    proxy_temp_path "{folder}/unused";
    fastcgi_temp_path "{folder}/unused";
    uwsgi_temp_path "{folder}/unused";
    scgi_temp_path "{folder}/unused";
    {server}
}}
"""


class Nginx:
    def __init__(self, folder: Path) -> None:
        self.folder, self.root, self.port = folder, folder / "files", free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.root.mkdir(parents=True, exist_ok=True)
        self.service: Service | None = None

    def start(self, extra: str = "", *, server: str | None = None) -> None:
        """`extra` goes into the plain server's block, and `server` takes its place."""
        self.stop()
        server = server or PLAIN_SERVER.format(port=self.port, root=self.root, extra=extra)
        (self.folder / "nginx.conf").write_text(_CONFIGURATION.format(folder=self.folder, server=server))
        (self.folder / "access.log").write_text("")
        program = shutil.which("nginx", path=f"{os.environ['PATH']}:/usr/sbin") or "nginx"
        self.service = Service([program, "-e", "stderr", "-c", str(self.folder / "nginx.conf")], self.folder / "log")
        self.service.wait_until(lambda: is_listening(self.port))

    def stop(self) -> None:
        if self.service:
            self.service.kill()

    def requests(self, method: str) -> list[str]:
        """The paths that were asked for since it was started."""
        asked = (line.split('"')[1].split() for line in (self.folder / "access.log").read_text().splitlines())
        return [words[1].lstrip("/") for words in asked if words[:1] == [method]]
