// These decide only how fast a shard recovers. No promise of safety rests on them.

/** Heartbeats go out, and silence is counted, once in each tick. */
export const tickMs = 100;
/** A primary gives up a backup that has been silent this long. */
export const backupSilentMsMax = 1500;
/** The same for a backup that answers, but syncs nothing. */
export const backupStalledMsMax = 2000;
/** A backup that has not heard its primary this long takes over once the primary's lease is gone. */
export const primaryQuietMs = 1500;
/** etcd raises it to 2 s unless its election timeout is at most 700 ms, as in the chart. */
export const leaseSeconds = 1;
/** After this long it takes over whatever the lease says. */
export const primarySilentMsMax = 10_000;
/** A primary whose disk has synced nothing this long hands the shard over. */
export const primaryStalledMsMax = 5000;
/** A shard goes back to its home once that has been in sync this long. */
export const homecomingMs = 15_000;
/** The same, for a primary whose replica is moving away. */
export const departureMs = 500;
export const handoverMsMax = 2000;
