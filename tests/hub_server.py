"""A stand-in for the Hugging Face Hub on the loopback, with one repository."""

import hashlib
import http.server
import threading


class Hub(http.server.ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.commits, self.failing, self.after_download = {}, {}, lambda name: None
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def push(self, files):
        self.commits["main"] = commit = f"{len(self.commits):040x}"
        self.commits[commit] = files


class _Handler(http.server.BaseHTTPRequestHandler):
    def do_HEAD(self):
        revision, _, name = self.path.partition("/resolve/")[2].partition("/")
        commit = self.server.commits["main"] if revision == "main" else revision
        content = self.server.commits.get(commit, {}).get(name)
        status = self.server.failing.get(name, 404 if content is None else 200)
        self.send_response(status)
        self.send_header("X-Repo-Commit", commit)
        if status == 404 and name not in self.server.failing:  # as a mirror does not
            self.send_header("X-Error-Code", "EntryNotFound")
        content = content if status == 200 else b""
        self.send_header("ETag", f'"{hashlib.sha1(content).hexdigest()}"')
        self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        return name, content

    def do_GET(self):
        name, content = self.do_HEAD()
        self.server.after_download(name)
        self.wfile.write(content)

    def log_message(self, *_):
        pass
