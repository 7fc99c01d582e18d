import type { Rights } from "./rights.js";

/** In each connection manager. What is absent has its default. */
export interface Quotas {
  /** Streams and unary calls that are under way. */
  readonly connections?: number;
  readonly consumers?: number;
  /** In the whole cluster. For a user, those that it has created. */
  readonly destinations?: number;
  /** Messages a second. */
  readonly sendRate?: number;
}

export interface UserRecord {
  readonly passwordHash?: string;
  /** A client certificate whose common name is the user's logs it in. */
  readonly certificate?: boolean;
  readonly token?: { readonly issuer: string; readonly subject: string };
  readonly rights: Rights;
  readonly limits: Quotas;
}

export interface IssuerRecord {
  readonly audience: string;
  /** The cluster that the connection manager runs in, which gives the other three. */
  readonly kubernetes?: boolean;
  readonly issuer?: string;
  readonly jwksUrl?: string;
  readonly jwks?: object;
}

/** Who may do what. */
export interface AccessRecord {
  readonly users: Readonly<Record<string, UserRecord>>;
  readonly issuers: Readonly<Record<string, IssuerRecord>>;
  readonly limits: Quotas;
  /** Web pages from these may use the HTTP ports, besides those in a connection manager's flag. */
  readonly allowedOrigins?: readonly string[];
}

export const noAccessRules: AccessRecord = { users: {}, issuers: {}, limits: {} };
