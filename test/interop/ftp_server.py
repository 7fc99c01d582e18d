"""pyftpdlib, which checks logins and lists with MLSD. Usage: PORT FOLDER [ADDRESS_FOR_PASV]"""
import sys
from pathlib import Path
from pyftpdlib.authorizers import DummyAuthorizer
from pyftpdlib.handlers import FTPHandler
from pyftpdlib.servers import FTPServer


class Handler(FTPHandler):
    """Rewrites the file "fickle" just after its reader has made sure that it has not changed."""

    was_read = False

    def ftp_RETR(self, file):
        self.was_read = file.endswith("/fickle")
        return super().ftp_RETR(file)

    def ftp_MDTM(self, path):
        super().ftp_MDTM(path)
        if self.was_read and Path(path).read_text() == "old":
            Path(path).write_text("new")
        self.was_read = False


FTPHandler.authorizer = DummyAuthorizer()
FTPHandler.authorizer.add_user("shop", "sesame", sys.argv[2], perm="elradfmw")
if len(sys.argv) > 3:
    FTPHandler.masquerade_address = sys.argv[3]
    del FTPHandler.proto_cmds["EPSV"]
FTPServer(("127.0.0.1", int(sys.argv[1])), Handler).serve_forever()
