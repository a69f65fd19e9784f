"""A git host: git's own HTTP server program, behind the test origin."""

import base64
import subprocess

from support import KEY, Reply
from support.isolation import PATH

LOGIN = "Basic " + base64.b64encode(f"x-access-token:{KEY}".encode()).decode()
AUTHOR = {"GIT_AUTHOR_NAME": "Ada", "GIT_AUTHOR_EMAIL": "ada@example.test",
          "GIT_COMMITTER_NAME": "Ada", "GIT_COMMITTER_EMAIL": "ada@example.test"}


def git(*words, **options):
    return subprocess.check_output(["git", *words], env={"PATH": PATH, **AUTHOR}, **options)


def create_repository(path, files):
    """A bare repository with one commit on main."""
    tree = path.with_name(path.name + ".tree")
    for name, text in files.items():
        (tree / name).parent.mkdir(parents=True, exist_ok=True)
        (tree / name).write_text(text)
    for words in (["init", "-qb", "main"], ["add", "."], ["commit", "-qm", "Start"]):
        git(*words, cwd=tree)
    git("clone", "-q", "--bare", "--config=uploadpack.allowFilter=true", tree, path)


class Forge:
    """Serves the repositories in `directory`, only to a request that has the real key."""

    def __init__(self, origin, directory):
        self.directory = directory
        origin.on("*", self._answer)

    def create(self, name, files):
        create_repository(self.directory / name, files)
        return f"https://git.example.test/{name}"

    def read(self, name, path):
        return git("show", f"main:{path}", cwd=self.directory / name)

    def _answer(self, request):
        if request.headers.get("authorization") != LOGIN:
            return Reply("", 401, {"WWW-Authenticate": 'Basic realm="git"'})
        output = subprocess.check_output(["git", "http-backend"], input=request.content, env={
            "PATH": PATH, "GIT_PROJECT_ROOT": self.directory, "GIT_HTTP_EXPORT_ALL": "1",
            "REMOTE_USER": "ada", "REQUEST_METHOD": request.method, "PATH_INFO": request.path,
            "QUERY_STRING": request.target.partition("?")[2],
            "CONTENT_TYPE": request.headers.get("content-type", ""),
            "HTTP_CONTENT_ENCODING": request.headers.get("content-encoding", ""),
            "GIT_PROTOCOL": request.headers.get("git-protocol", "")})
        head, _, body = output.partition(b"\r\n\r\n")
        headers = dict(line.split(": ", 1) for line in head.decode().split("\r\n"))
        return Reply(body, int(headers.pop("Status", "200")[:3]), headers)
