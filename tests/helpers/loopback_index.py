"""A private package index on a loopback port, with a password and a certificate authority of its own."""

import base64
import hashlib
import io
import json
import re
import ssl
import tarfile
import threading
import zipfile
from collections import defaultdict
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import unquote

import trustme

PASSWORD = "hunter2-of-the-index"


def wheel(name, version, files=None, requires=(), tag="py3-none-any"):
    stem = f"{name.replace('-', '_')}-{version}"
    needs = "".join(f"Requires-Dist: {line}\n" for line in requires)
    files = {
        **(files or {f"{name.replace('-', '_')}.py": f"VERSION = {version!r}\n"}),
        f"{stem}.dist-info/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: {version}\n{needs}",
        f"{stem}.dist-info/WHEEL": f"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: {tag}\n",
    }
    record, buffer = f"{stem}.dist-info/RECORD,,\n", io.BytesIO()
    with zipfile.ZipFile(buffer, "w", zipfile.ZIP_DEFLATED) as archive:
        for path, content in files.items():
            data = content.encode() if isinstance(content, str) else content
            archive.writestr(zipfile.ZipInfo(path), data, zipfile.ZIP_DEFLATED, 1)
            digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
            record += f"{path},sha256={digest},{len(data)}\n"
        archive.writestr(zipfile.ZipInfo(f"{stem}.dist-info/RECORD"), record)
    return f"{stem}-{tag}.whl", buffer.getvalue()


def sdist(name, version, files=None):
    files = files or {
        "PKG-INFO": f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n",
        "setup.py": f"import setuptools\nsetuptools.setup(name={name!r}, version={version!r}, py_modules=[{name!r}])\n",
        f"{name}.py": f"VERSION = {version!r}\n",
    }
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w:gz") as archive:
        for path, text in files.items():
            entry = tarfile.TarInfo(f"{name}-{version}/{path}")
            entry.size, entry.mtime = len(text), 10**9
            archive.addfile(entry, io.BytesIO(text.encode()))
    return f"{name}-{version}.tar.gz", buffer.getvalue()


class LoopbackIndex:
    """`faults[file]` lists what the next requests for a file meet: "cut", "stall", "wrong" or a status.

    `faults["NAME/"]` does so for a package's page. `lacking` is its answer for a package that it does not have.
    With a `root`, it asks for no password and has no certificate, and answers only below that path.
    """

    def __init__(self, folder, html=False, root=None, lacking=404):
        self.root, self.lacking, self.projects, self.yanked = root, lacking, defaultdict(dict), set()
        self.files, self.dates, self.requests, self.html = {}, {}, [], html
        self.faults = defaultdict(list)
        self.stalled, self.closing = threading.Event(), threading.Event()
        self._server = ThreadingHTTPServer(("127.0.0.1", 0), _Handler, bind_and_activate=False)
        self._server.request_queue_size, self._server.index = 64, self
        self._server.server_bind()
        self._server.server_activate()
        self.url = f"http://127.0.0.1:{self._server.server_port}{root}"
        if root is None:
            authority, context = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            authority.issue_cert("127.0.0.1").configure_cert(context)
            authority.cert_pem.write_to_path(folder / "authority.pem")
            self._server.socket = context.wrap_socket(self._server.socket, server_side=True)
            self.url = f"https://team:{PASSWORD}@127.0.0.1:{self._server.server_port}"
        self.env = {
            "PIP_INDEX_URL": f"{self.url}/simple",
            "PIP_EXTRA_INDEX_URL": "",
            "UV_DEFAULT_INDEX": "",
            "UV_INDEX_URL": "",
            "PIP_CERT": str(folder / "authority.pem") if root is None else "",
            "BUILD_IMAGES_CONDA_CHANNEL": f"{self.url}/files",
        }

    def add(self, name, content, date="2024-01-01"):
        self.files[name], self.dates[name] = content, date
        self.projects[name.split("-")[0].replace("_", "-")][name] = content

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closing.set()
        self._server.shutdown()
        self._server.server_close()


class _Handler(BaseHTTPRequestHandler):
    def log_message(self, *args):
        pass

    def do_GET(self):
        index = self.server.index
        path = unquote(self.path).removeprefix(index.root or "")
        name = path.rstrip("/").rpartition("/")[2]
        name = path.removeprefix("/files/") if path.removeprefix("/files/") in index.files else name
        index.requests.append((name, self.headers["Range"]))
        login = "Basic " + base64.b64encode(f"team:{PASSWORD}".encode()).decode()
        with suppress(OSError):
            if index.root is None and self.headers["Authorization"] != login:
                self._send(401, b"", {"WWW-Authenticate": "Basic"})
            elif not self.path.startswith(index.root or ""):
                self._send(index.lacking, b"")
            elif index.faults[f"{name}/"]:
                self._send(index.faults[f"{name}/"].pop(0), b"")
            elif path.startswith("/simple/"):
                self._page(index, name)
            elif name in index.files:
                self._file(index, index.files[name], index.faults[name].pop(0) if index.faults[name] else None)
            else:
                self._send(404, b"")

    do_HEAD = do_GET

    def _page(self, index, project):
        files = [
            {
                "filename": name,
                "url": f"../../files/{name}",
                "hashes": {"sha256": hashlib.sha256(content).hexdigest()},
                "size": len(content),
                "upload-time": f"{index.dates[name]}T00:00:00Z",
                "yanked": name in index.yanked,
            }
            for name, content in list(index.projects[project].items())
            if name in index.files
        ]
        if index.html:
            links = (f'<a href="{f["url"]}#sha256={f["hashes"]["sha256"]}">{f["filename"]}</a>' for f in files)
            self._send(200 if files else index.lacking, "".join(links).encode(), {"Content-Type": "text/html"})
        else:
            page = json.dumps({"meta": {"api-version": "1.1"}, "name": project, "files": files}).encode()
            self._send(200 if files else index.lacking, page, {"Content-Type": "application/vnd.pypi.simple.v1+json"})

    def _file(self, index, content, fault):
        if isinstance(fault, int):
            return self._send(fault, b"")
        status, headers, size = 200, {"Accept-Ranges": "bytes"}, len(content)
        if fault == "wrong":
            content = bytes(size)
        if wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", self.headers["Range"] or ""):
            start, end = int(wanted[1]), min(int(wanted[2] or size), size - 1)
            if start >= size:
                return self._send(416, b"")
            status, content, headers["Content-Range"] = 206, content[start : end + 1], f"bytes {start}-{end}/{size}"
        self._send(status, content, headers, len(content) // 2 if fault in ("cut", "stall") else None)
        if fault == "stall":
            index.stalled.set()
            index.closing.wait(120)
        return None

    def _send(self, status, content, headers=None, upto=None):
        self.send_response(status)
        for key, value in {"Content-Length": len(content), **(headers or {})}.items():
            self.send_header(key, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(content[:upto])
