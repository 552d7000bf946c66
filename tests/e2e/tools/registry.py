"""A registry of every kind, with the packages `one` and `two`. It wants a login for all but /open/.

Usage: registry.py TOKEN LOG CERTIFICATE KEY. It prints its HTTP and HTTPS ports, and logs what it serves.
"""
import base64, hashlib, http.server, io, json, os, ssl, sys, tarfile, threading, zipfile

token, log, certificate, key = sys.argv[1:]
files = {}


def tar(members, compression="gz"):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w:" + compression) as archive:
        for name, text in members.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mode = len(text), 0o755
            archive.addfile(entry, io.BytesIO(text.encode()))
    return out.getvalue()


def zipped(members):
    out = io.BytesIO()
    with zipfile.ZipFile(out, "w") as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return out.getvalue()


def sha256(data):
    return hashlib.sha256(data).hexdigest()


def publish(name, url, conda):
    crate = tar({f"{name}-1.0.0/Cargo.toml": f'[package]\nname="{name}"\nversion="1.0.0"\nedition="2021"\n', f"{name}-1.0.0/src/lib.rs": ""})
    files[f"/cargo/files/{name}/1.0.0/download"] = crate
    files[f"/cargo/3/{name[0]}/{name}"] = json.dumps({"name": name, "vers": "1.0.0", "deps": [], "features": {}, "cksum": sha256(crate)})

    manifest = {"name": name, "version": "1.0.0", "bin": {name: "cli.js"}}
    package = tar({"package/package.json": json.dumps(manifest), "package/index.js": "", "package/cli.js": f"#!/usr/bin/env node\nconsole.log('{name} runs')"})
    files[f"/npm/{name}/-/{name}-1.0.0.tgz"] = package
    integrity = "sha512-" + base64.b64encode(hashlib.sha512(package).digest()).decode()
    dist = {"tarball": f"{url}/npm/{name}/-/{name}-1.0.0.tgz", "shasum": hashlib.sha1(package).hexdigest(), "integrity": integrity}
    times = dict.fromkeys(["created", "modified", "1.0.0"], "2020-01-01T00:00:00.000Z")
    files[f"/npm/{name}"] = json.dumps({"name": name, "dist-tags": {"latest": "1.0.0"}, "time": times, "versions": {"1.0.0": {**manifest, "dist": dist}}})

    info, wheel_name = f"{name}-1.0.0.dist-info", f"{name}-1.0.0-py3-none-any.whl"
    members = {
        f"{name}.py": f"def main(): print('{name} runs')\n",
        f"{info}/METADATA": f"Metadata-Version: 2.1\nName: {name}\nVersion: 1.0.0\n",
        f"{info}/WHEEL": "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
        f"{info}/entry_points.txt": f"[console_scripts]\n{name} = {name}:main\n",
    }
    wheel = files[f"/python/files/{wheel_name}"] = zipped({**members, f"{info}/RECORD": "".join(f"{path},,\n" for path in members)})
    files[f"/python/simple/{name}/"] = f'<!DOCTYPE html><a href="/python/files/{wheel_name}#sha256={sha256(wheel)}">{wheel_name}</a>'

    module = f"example.com/{name}"
    files[f"/go/{module}/@v/list"] = "v1.0.0\n"
    files[f"/go/{module}/@v/v1.0.0.info"] = '{"Version": "v1.0.0"}'
    files[f"/go/{module}/@v/v1.0.0.mod"] = f"module {module}\n"
    files[f"/go/{module}/@v/v1.0.0.zip"] = zipped({f"{module}@v1.0.0/go.mod": f"module {module}\n", f"{module}@v1.0.0/a.go": f"package {name}\n"})

    base = f"/maven/com/example/{name}/1.0.0/{name}-1.0.0"
    files[base + ".pom"] = f"<project><modelVersion>4.0.0</modelVersion><groupId>com.example</groupId><artifactId>{name}</artifactId><version>1.0.0</version><packaging>pom</packaging></project>"
    files[base + ".pom.sha1"] = hashlib.sha1(files[base + ".pom"].encode()).hexdigest()
    files[base + ".jar"] = zipped({name: ""})

    index = {"name": name, "version": "1.0.0", "build": "0", "build_number": 0, "depends": [], "noarch": "generic", "subdir": "noarch"}
    archive = tar({"info/index.json": json.dumps(index), "info/files": f"bin/{name}\n", f"bin/{name}": f"#!/bin/sh\necho {name} runs\n"}, "bz2")
    files[f"/conda/noarch/{name}-1.0.0-0.tar.bz2"] = archive
    conda[f"{name}-1.0.0-0.tar.bz2"] = {**index, "size": len(archive), "sha256": sha256(archive), "md5": hashlib.md5(archive).hexdigest()}


class Handler(http.server.BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def is_logged_in(self):
        scheme, _, login = self.headers.get("authorization", "").rpartition(" ")
        return token == (base64.b64decode(login).decode().rpartition(":")[2] if scheme == "Basic" else login)

    def content(self, path):
        if path.startswith("/open/browsers/"):
            return zipped({"ffmpeg-linux": "", "firefox/firefox": ""})
        on_disk = os.path.join(os.path.dirname(log), path.lstrip("/"))
        return open(on_disk, "rb").read() if path.startswith("/open/") and os.path.isfile(on_disk) else files.get(path.removeprefix("/open"))

    def do_GET(self):
        path = self.path.partition("?")[0]
        body = self.content(path)
        status = 401 if not path.startswith("/open/") and not self.is_logged_in() else 404 if body is None else 200
        body = b"" if status != 200 else body if isinstance(body, bytes) else body.encode()
        with open(log, "a") as lines:
            lines.write(f"{status} {self.command} {path}\n")
        self.send_response(status)
        self.send_header("www-authenticate", 'Basic realm="registry"')
        self.send_header("content-type", "text/html" if path.endswith("/") else "application/json" if body[:1] == b"{" else "application/octet-stream")
        self.send_header("cache-control", "max-age=31536000")
        self.send_header("content-length", len(body))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_PUT = do_GET


plain, secure = (http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler) for _ in range(2))
context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
context.load_cert_chain(certificate, key)
secure.socket = context.wrap_socket(secure.socket, server_side=True)
url, conda = f"http://127.0.0.1:{plain.server_port}", {}
for name in ["one", "two"]:
    publish(name, url, conda)
files["/cargo/config.json"] = json.dumps({"dl": f"{url}/cargo/files", "auth-required": True})
files["/conda/noarch/repodata.json"] = json.dumps({"info": {"subdir": "noarch"}, "packages": conda})
print(plain.server_port, secure.server_port, flush=True)
threading.Thread(target=secure.serve_forever).start()
plain.serve_forever()
