import { createHmac } from "node:crypto";
import type { UserRecord } from "../../../lib/access/access-record.js";
import { noAccessRules } from "../../../lib/access/access-record.js";
import type { Rights } from "../../../lib/access/rights.js";
import { covers, rightNames } from "../../../lib/access/rights.js";
import type { ClusterView } from "../../../lib/coordination/cluster-view.js";
import { accessRow } from "../../../lib/coordination/cluster-view.js";
import { quote, RelaisError } from "../../../lib/errors/relais-error.js";
import type { Timer } from "../../../lib/host/clock.js";
import type { Host } from "../../../lib/host/host.js";
import type { WatchedFiles } from "../../../lib/host/watched-files.js";
import { attemptsWindowMs, LoginAttempts } from "./login-attempts.js";
import { allRights, Pass } from "./pass.js";
import { isHashingBusy, isPassword } from "./passwords.js";
import { Tokens } from "./tokens.js";
import { brokerQuotas, Usage, userQuotas } from "./usage.js";

export const builtInAdmin = "admin";
const verdictsMax = 10_000;
const tickMs = 1000;

/** What a peer has shown. */
export interface Credentials {
  readonly address: string;
  readonly password?: { readonly user: string; readonly secret: string };
  readonly token?: string;
  /** The common name of a client certificate that a trusted authority has signed. */
  readonly certificateName?: string;
}

export interface AccessSettings {
  /** Of the user "admin", who may do anything whatever the configuration says. */
  readonly adminPassword?: Pick<WatchedFiles<string>, "current" | "onChange">;
  /** It listens beyond loopback, so it never does without logins. */
  readonly isExposed?: boolean;
}

interface Login {
  readonly user: string;
  /** What it was checked against. The login lasts while that stays the same. */
  readonly proof: () => unknown;
  expiresAtMs: number;
}

/** Logs peers in, counts them against the limits, and revokes their passes when the rules change. */
export class Gatekeeper {
  failureCount = 0;
  private readonly total = new Usage("This broker", brokerQuotas);
  private readonly usages = new Map<string, Usage>();
  private readonly passes = new Map<Pass, Login & { readonly proven: unknown; readonly release: () => void }>();
  private readonly attempts: LoginAttempts;
  private readonly tokens = new Tokens();
  /** By a keyed digest of the password, so that unary calls and crowds that reconnect cost one hash. */
  private readonly verdicts = new Map<string, Promise<boolean>>();
  private readonly digestKey: Buffer;
  private readonly ticker: Timer;
  private rules = noAccessRules;
  private users = new Map<string, UserRecord>();

  constructor(
    private readonly host: Host,
    private readonly view: ClusterView,
    readonly settings: AccessSettings,
  ) {
    this.attempts = new LoginAttempts(host.clock);
    this.digestKey = host.randomBytes(32);
    this.review();
    view.onChange((table) => table === "access" && this.review());
    settings.adminPassword?.onChange(() => this.review());
    this.ticker = host.clock.every(tickMs, () => {
      for (const [pass, { expiresAtMs }] of this.passes)
        if (expiresAtMs < host.clock.nowMs()) this.revoke(pass, "Its token has expired.");
    });
  }

  get hasUsers(): boolean {
    return this.users.size > 0;
  }

  get needsLogin(): boolean {
    return this.hasUsers || this.settings.isExposed === true;
  }

  get allowedOrigins(): readonly string[] {
    return this.rules.allowedOrigins ?? [];
  }

  get connectionCount(): number {
    return this.total.counts.connections;
  }

  get connectionsMax(): number {
    return this.total.limits.connections;
  }

  /** The pass must be given to `dismiss` in the end. */
  async admit(credentials: Credentials): Promise<Pass> {
    if (!this.view.isListed)
      throw new RelaisError("UNAVAILABLE", "This connection manager has not found a cluster in etcd yet.");
    const { rules } = this;
    const adminPassword = this.settings.adminPassword?.current;
    const login = this.needsLogin
      ? await this.logIn(credentials)
      : { user: "", proof: () => this.needsLogin, expiresAtMs: Infinity };
    if (rules !== this.rules || adminPassword !== this.settings.adminPassword?.current) return this.admit(credentials);
    const { user } = login;
    const audit = (fields: object, message: string): void =>
      this.host.log.audit({ user, from: credentials.address, ...fields }, message);
    const pass =
      user === ""
        ? new Pass(user, allRights, [this.total], credentials.address)
        : new Pass(
            user,
            (this.users.get(user) as UserRecord).rights,
            [this.total, this.usageOf(user)],
            credentials.address,
            audit,
          );
    this.passes.set(pass, { ...login, proven: login.proof(), release: pass.take("connections") });
    return pass;
  }

  async renew(pass: Pass, token: string): Promise<void> {
    if (pass.user === "") return;
    const found = await this.byToken(token);
    const login = this.passes.get(pass);
    if (typeof found === "string" || found.user !== pass.user)
      throw new RelaisError(
        "UNAUTHENTICATED",
        `The token is refused: ${typeof found === "string" ? found : "it is another user's"}.`,
      );
    if (login !== undefined) login.expiresAtMs = Math.max(login.expiresAtMs, found.expiresAtMs);
  }

  dismiss(pass: Pass): void {
    this.passes.get(pass)?.release();
    this.passes.delete(pass);
  }

  close(): void {
    this.ticker.cancel();
  }

  private async logIn({ address, password, token, certificateName }: Credentials): Promise<Login> {
    if (password === undefined && token === undefined && certificateName === undefined)
      throw new RelaisError(
        "UNAUTHENTICATED",
        "This broker needs a login: a user and password, a token or a client certificate.",
      );
    // A token stands for itself, so that one app's stale token locks no other out.
    const claimed = (password?.user ?? token ?? certificateName ?? "").slice(-100);
    const checkAttempts = (): void => {
      if (this.attempts.isLockedOut(address, claimed))
        throw new RelaisError(
          "LIMIT_REACHED",
          `Too many logins from ${address} have failed. Try again in ${attemptsWindowMs / 1000} s.`,
        );
    };
    checkAttempts();
    const found = password
      ? await this.byPassword(password.user, password.secret)
      : token === undefined
        ? this.byCertificate(claimed)
        : await this.byToken(token);
    // Guesses that were made all at once count too.
    checkAttempts();
    if (typeof found !== "string") return found;
    this.failureCount++;
    this.attempts.noteFailure(address, claimed);
    // A name that no user has may be a password in the wrong field.
    this.host.log.audit(
      { user: this.users.has(claimed) ? claimed : undefined, from: address, cause: found },
      "a login has failed",
    );
    throw new RelaisError("UNAUTHENTICATED", `The login is refused: ${found}.`);
  }

  /** These three give the cause if they fail. */
  private async byPassword(user: string, secret: string): Promise<Login | string> {
    const digestOf = (text: string): string =>
      createHmac("sha256", this.digestKey).update(text.normalize("NFC")).digest("base64");
    const builtIn = user === builtInAdmin ? this.settings.adminPassword : undefined;
    const proof = (): string | undefined => builtIn?.current ?? this.users.get(user)?.passwordHash;
    const key = digestOf(JSON.stringify([user, secret, proof()]));
    let verdict = builtIn ? Promise.resolve(digestOf(secret) === digestOf(builtIn.current)) : this.verdicts.get(key);
    if (verdict === undefined) {
      if (isHashingBusy()) throw new RelaisError("UNAVAILABLE", "Too many logins are waiting. Try again.");
      if (this.verdicts.size >= verdictsMax) this.verdicts.clear();
      verdict = isPassword(secret, proof());
      this.verdicts.set(key, verdict);
    }
    if (await verdict) return { user, proof, expiresAtMs: Infinity };
    this.verdicts.delete(key);
    return "the user or the password is wrong";
  }

  private byCertificate(user: string): Login | string {
    const proof = (): boolean | undefined => this.users.get(user)?.certificate;
    return proof()
      ? { user, proof, expiresAtMs: Infinity }
      : "the certificate's common name is no user that may log in with one";
  }

  private async byToken(text: string): Promise<Login | string> {
    const verified = await this.tokens.verify(text, this.rules.issuers);
    if (typeof verified === "string") return `the token is not valid (${verified})`;
    const { issuer, subject, expiresAtMs } = verified;
    const [user] =
      Array.from(this.users).find(([, { token }]) => token?.issuer === issuer && token.subject === subject) ?? [];
    if (user === undefined) return `no user has the token's subject ${quote(subject)}`;
    return {
      user,
      proof: () => JSON.stringify([this.users.get(user)?.token, this.rules.issuers[issuer]]),
      expiresAtMs,
    };
  }

  private usageOf(user: string): Usage {
    const usage = this.usages.get(user) ?? new Usage(`The user ${user}`, userQuotas);
    this.usages.set(user, usage);
    usage.setLimits(this.users.get(user)?.limits ?? {});
    return usage;
  }

  private review(): void {
    this.rules = this.view.tables.access.get(accessRow) ?? noAccessRules;
    this.users = new Map(Object.entries(this.rules.users));
    if (this.settings.adminPassword) this.users.set(builtInAdmin, { rights: allRights, limits: brokerQuotas });
    this.total.setLimits(this.rules.limits);
    for (const user of this.usages.keys()) this.users.has(user) ? this.usageOf(user) : this.usages.delete(user);
    for (const [pass, { user, proof, proven }] of this.passes) {
      const rights = user === "" ? allRights : this.users.get(user)?.rights;
      if (rights === undefined || proof() !== proven) this.revoke(pass, "Its login is no longer valid.");
      else if (hasLost(pass.rights, rights)) this.revoke(pass, `The user ${user} has lost a right.`);
      else pass.rights = rights;
    }
  }

  private revoke(pass: Pass, reason: string): void {
    this.dismiss(pass);
    pass.onRevoked(reason);
  }
}

function hasLost(before: Rights, after: Rights): boolean {
  return rightNames.some((right) => before[right].some((pattern) => !covers(after[right], pattern)));
}
