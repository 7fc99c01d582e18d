import { crc32 } from "node:zlib";
import type { AccessRecord, UserRecord } from "../../../lib/access/access-record.js";
import { noAccessRules } from "../../../lib/access/access-record.js";
import { invalidConfig } from "../../../lib/config/schema.js";
import { accessRow, withoutRevision } from "../../../lib/coordination/cluster-view.js";
import { quote } from "../../../lib/errors/relais-error.js";
import { MiB } from "../../../lib/message/limits.js";
import { builtInAdmin } from "../access/gatekeeper.js";
import { hashPassword, isPassword } from "../access/passwords.js";
import type { Gateway } from "../gateway.js";
import { checkIssuer, checkQuotas, checkUser } from "./access-schema.js";
import { type ConfigFile, parseConfig } from "./config-file.js";
import { differences, merged } from "./differences.js";

/** Below what etcd takes in one request by default. */
const recordBytesMax = MiB;

/** Gives the changes, and how to make them. A hash takes a while, so each password is looked at once. */
export async function planAccess(
  gateway: Gateway,
  file: ConfigFile,
  merge: boolean,
  timeoutMs: number,
): Promise<{ changes: string[]; commit(): Promise<void> }> {
  const row = await gateway.catalog.fetch("access", accessRow);
  const current = row ? withoutRevision<AccessRecord>(row) : noAccessRules;
  const wanted = await wantedAccess(current, file, merge);
  check(gateway, wanted, file);
  const changes = [
    ...namedChanges("user", current.users, wanted.users, ({ passwordHash: _, ...shown }) => shown),
    ...Object.keys(wanted.users).flatMap((name) => {
      const [before, after] = [current, wanted].map(({ users }) => own(users, name)?.passwordHash);
      return before === after ? [] : `${after ? "set" : "unset"} user ${name} password`;
    }),
    ...namedChanges("issuer", current.issuers, wanted.issuers, ({ jwks, ...shown }) => ({
      ...shown,
      jwks: jwks && `${crc32(JSON.stringify(jwks))}`,
    })),
    ...differences("", brokerWide(current), brokerWide(wanted)),
  ];
  const commit = async (): Promise<void> => {
    if (changes.length === 0) return;
    const stored = await gateway.view.swap("access", accessRow, row?.revision ?? 0, wanted, timeoutMs);
    if (JSON.stringify(withoutRevision(stored)) !== JSON.stringify(wanted))
      await (await planAccess(gateway, file, merge, timeoutMs)).commit();
  };
  return { changes, commit };
}

/** Adds a backup's users, issuers, limits and origins. Those that exist stay as they are, so nobody is locked out. Returns notes. */
export async function restoreAccess(gateway: Gateway, json: string, timeoutMs: number): Promise<string[]> {
  const { file, hashes } = parseAccess(json);
  const saved = await wantedAccess(noAccessRules, file, false);
  const isBuiltIn = (name: string): boolean =>
    name === builtInAdmin && Boolean(gateway.gatekeeper.settings.adminPassword);
  const users = Object.entries(saved.users).map(
    ([name, user]) => [name, { ...user, passwordHash: hashes.get(name) }] as const,
  );
  for (let row = await gateway.catalog.fetch("access", accessRow); ; ) {
    const current = row ? withoutRevision<AccessRecord>(row) : noAccessRules;
    const added = users.filter(([name]) => !isBuiltIn(name) && !own(current.users, name));
    const wanted = {
      users: { ...current.users, ...Object.fromEntries(added) },
      issuers: { ...saved.issuers, ...current.issuers },
      limits: { ...saved.limits, ...current.limits },
      allowedOrigins: Array.from(new Set([current, saved].flatMap(({ allowedOrigins = [] }) => allowedOrigins))),
    };
    check(gateway, wanted, { ...file, users: {} });
    row = await gateway.view.swap("access", accessRow, row?.revision ?? 0, wanted, timeoutMs);
    if (JSON.stringify(withoutRevision(row)) === JSON.stringify(wanted))
      return users
        .filter((user) => !added.includes(user))
        .map(([name]) => `The user ${name} exists, and was left as it is.`);
  }
}

/** A configuration has no hashes, so they are taken out before it is checked as one. */
function parseAccess(json: string): { file: ConfigFile; hashes: Map<string, string | undefined> } {
  const hashes = new Map<string, string | undefined>();
  let config: object;
  try {
    const { users, issuers, limits, allowedOrigins } = JSON.parse(json) as AccessRecord;
    const bare = Object.entries(users).map(([name, { passwordHash, ...user }]) => {
      hashes.set(name, passwordHash?.toString());
      return [name, user];
    });
    config = { users: Object.fromEntries(bare), issuers, limits, allowedOrigins };
  } catch {
    throw invalidConfig(["users"], "they are not as a backup has them");
  }
  return { file: parseConfig(JSON.stringify(config)), hashes };
}

async function wantedAccess(current: AccessRecord, file: ConfigFile, merge: boolean): Promise<AccessRecord> {
  const users = new Map(merge ? Object.entries(current.users) : []);
  for (const [name, config] of Object.entries(file.users)) {
    const { passwordHash: oldHash, ...before } = own(current.users, name) ?? {};
    if (merge && config === null) {
      users.delete(name);
      continue;
    }
    const {
      password,
      rights = {},
      limits = {},
      token,
      certificate,
    } = checkUser(name, merge ? merged(before, config) : (config ?? {}));
    let passwordHash = merge && (config as { password?: unknown }).password === undefined ? oldHash : undefined;
    if (password !== undefined)
      passwordHash = oldHash && (await isPassword(password, oldHash)) ? oldHash : await hashPassword(password);
    const all = { send: [], consume: [], create: [], administer: [], ...rights };
    users.set(name, { passwordHash, certificate, token: token as UserRecord["token"], rights: all, limits });
  }
  const issuers = new Map(merge ? Object.entries(current.issuers) : []);
  for (const [name, config] of Object.entries(file.issuers)) {
    if (config === null) issuers.delete(name);
    else issuers.set(name, checkIssuer(name, config));
  }
  const limits = checkQuotas(merge ? merged(current.limits, file.limits ?? {}) : file.limits);
  const allowedOrigins = file.allowedOrigins ?? (merge ? current.allowedOrigins : undefined);
  return { users: Object.fromEntries(users), issuers: Object.fromEntries(issuers), limits, allowedOrigins };
}

function brokerWide({ limits, allowedOrigins = [] }: AccessRecord): object {
  return { limits, allowedOrigins };
}

function check({ gatekeeper: { settings } }: Gateway, wanted: AccessRecord, file: ConfigFile): void {
  const subjects = new Map<string, string>();
  for (const [name, { passwordHash, certificate, token }] of Object.entries(wanted.users)) {
    if (!passwordHash && !certificate && !token)
      throw invalidConfig(["users", name], "it needs a password, a token or certificate: true");
    if (token === undefined) continue;
    const twin = subjects.get(JSON.stringify([token.issuer, token.subject]));
    if (own(wanted.issuers, token.issuer) === undefined)
      throw invalidConfig(["users", name, "token"], `there is no ${quote(token.issuer)} in issuers`);
    if (twin !== undefined) throw invalidConfig(["users", name, "token"], `${twin} has the same subject`);
    subjects.set(JSON.stringify([token.issuer, token.subject]), name);
  }
  if (settings.adminPassword && own(file.users, builtInAdmin))
    throw invalidConfig(["users", builtInAdmin], "that user is built in, with the password in --admin-password-file");
  if (settings.isExposed && !settings.adminPassword && Object.keys(wanted.users).length === 0)
    throw invalidConfig(["users"], "a broker that listens beyond loopback must keep a user");
  if (Buffer.byteLength(JSON.stringify(wanted)) > recordBytesMax)
    throw invalidConfig(["users"], "they take more than 1 MiB");
}

function namedChanges<Item>(
  kind: string,
  before: Readonly<Record<string, Item>>,
  after: Readonly<Record<string, Item>>,
  shown: (item: Item) => object,
): string[] {
  const stated = (item: Item | undefined): object =>
    item === undefined
      ? {}
      : JSON.parse(
          JSON.stringify(shown(item), (_, value) => (Array.isArray(value) && value.length === 0 ? undefined : value)),
        );
  return Array.from(new Set([...Object.keys(before), ...Object.keys(after)])).flatMap((name) => {
    const [old, fresh] = [own(before, name), own(after, name)];
    if (fresh === undefined) return `remove ${kind} ${name}`;
    return [
      ...(old === undefined ? [`create ${kind} ${name}`] : []),
      ...differences(`${kind} ${name} `, stated(old), stated(fresh)),
    ];
  });
}

/** A name such as "constructor" must not find what every object has. */
function own<Item>(named: Readonly<Record<string, Item>>, name: string): Item | undefined {
  return Object.hasOwn(named, name) ? named[name] : undefined;
}
