"""aiosmtpd, which writes each mail that it takes as Python's own parser reads it. Usage: PORT FOLDER SECURITY CERTIFICATES"""
import asyncio, base64, email, email.policy, json, os, ssl, sys
from aiosmtpd.smtp import SMTP, AuthResult

port, folder, security, certificates = sys.argv[1:]
context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
context.load_cert_chain(f"{certificates}/tls.crt", f"{certificates}/tls.key")
deferred = set()


def is_first(key):
    return key not in deferred and not deferred.add(key)


class Handler:
    async def handle_RCPT(self, server, session, envelope, address, options):
        if address.startswith("unknown@"):
            return "550 5.1.1 No such user"
        if address.startswith("full@") or (address.startswith("grey@") and is_first(address)):
            return "450 4.2.0 Later"
        envelope.rcpt_tos.append(address)
        return "250 OK"

    async def handle_DATA(self, server, session, envelope):
        mail = email.message_from_bytes(envelope.content, policy=email.policy.default)
        subject = str(mail["subject"])
        if subject == "spam":
            return "554 5.7.1 Spam"
        if subject == "later" and is_first(subject):
            return "451 4.3.0 Later"
        parts = [part for part in mail.walk() if not part.is_multipart()]
        record = {
            "recipients": envelope.rcpt_tos,
            "subject": subject,
            "headers": {name.lower(): str(value) for name, value in mail.items()},
            "texts": [part.get_content().strip() for part in parts if not part.get_filename()],
            "files": {p.get_filename(): base64.b64encode(p.get_payload(decode=True)).decode() for p in parts if p.get_filename()},
        }
        with open(f"{folder}/mails", "a") as file:
            file.write(json.dumps(record) + "\n")
        if os.path.exists(f"{folder}/hang"):
            await asyncio.sleep(60)
        return "250 OK"


def check(server, session, envelope, mechanism, login):
    return AuthResult(success=(login.login, login.password) == (b"shop", b"sesame"), handled=False)


def session():
    upgrade = {"tls_context": context, "require_starttls": True, "auth_required": True} if security == "upgrade" else {}
    return SMTP(Handler(), hostname="localhost", data_size_limit=1_000_000, authenticator=check, auth_require_tls=False, **upgrade)


async def main():
    loop = asyncio.get_running_loop()
    server = await loop.create_server(session, "127.0.0.1", int(port), ssl=context if security == "implicit" else None)
    await server.serve_forever()


asyncio.run(main())
