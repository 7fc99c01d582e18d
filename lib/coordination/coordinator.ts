export interface Stored {
  readonly value: string;
  /** Rises with each change of the key. */
  readonly revision: number;
}

export interface Watcher {
  /** All keys as of `revision`. It comes first, and again whenever changes were missed. */
  onListing(entries: Map<string, Stored>, revision: number): void;
  onChange(key: string, value: string | undefined, revision: number): void;
}

/** The cluster's one source of agreement: etcd, or files in a standalone broker. */
export interface Coordinator {
  /** Its keys are files in this process's data directory. */
  readonly isLocal?: boolean;
  /** Rejects if there is no answer soon. */
  get(key: string): Promise<Stored | undefined>;
  /**
   * Writes the value if the key is still at `revision`, where 0 means absent, and gives what the key holds afterwards.
   * After a rejection the write may have landed, or may yet.
   */
  swap(key: string, revision: number, value: string): Promise<Stored | undefined>;
  /** Follows all keys until `close`, through any outage. */
  watch(watcher: Watcher): void;
  /** Keeps the key present for as long as this process runs and can be heard. etcd may grant a longer lease. */
  announce(key: string, leaseSeconds: number): void;
  /** Withdraws what was announced. */
  close(): Promise<void>;
}
