const clustered = (members: number) =>
  ["queue:work", "topic:news"].map((address) => `${address} members: ${members} from zone-0`);

export const outputOnCluster = clustered(3);

/** The lines that each file of examples/typescript prints. */
export const outputs: Record<string, string[]> = {
  "ack-deadline": ["stuck on scene 1", "taken over: scene 1 redelivered: true"],
  administration: ["moved: 1", "purged: 2"],
  browsing: ["ready: today", "all: today", "all: tomorrow", "still there: 2"],
  "clustered-destinations": clustered(1),
  "dead-letters": [
    ...[1, 2, 3].map((attempt) => `Error: attempt ${attempt} failed`),
    "dead after 3 deliveries in queue:mails",
    "redriven: 1",
    "Welcome!",
  ],
  deduplication: ["first try"],
  delay: ["sent second", "sent first, with a delay"],
  directory: ["queue:returns.eu"],
  "durable-subscriptions": ["waiting: 1", "a login at night"],
  "embedded-broker": ["Hello with priority 9"],
  "exclusive-consumers": ["active got first", "active got second", "standby got third"],
  expiry: ["half price expired in queue:offers"],
  groups: ["together: [ 'open A', 'open B' ]", "after the ack: close A"],
  "last-value": ["GBP 0.85", "USD 1.09"],
  limits: ["QUEUE_FULL refused"],
  priority: ["9 outage", "4 question", "1 typo"],
  queues: ["{ id: 1 } delivery 1", "{ id: 1 } delivery 2"],
  "request-reply": ["{ item: 'teapot', price: 25 }"],
  selectors: ["large and near", "left over: 2"],
  sessions: [false, true].flatMap((again) => [`row 1 redelivered: ${again}`, `row 2 redelivered: ${again}`]),
  "shared-subscriptions": ["one each: [ 'cat.png', 'dog.png' ]"],
  topics: [
    "gold got topic:prices.eu.gold 61",
    "gold got topic:prices.us.gold 66",
    "europe got topic:prices.eu.gold 61",
    "europe got topic:prices.eu.oil.brent 80",
  ],
  transactions: ["teapot, from attempt 2"],
  "typed-bodies": [
    "text text",
    "bytes Uint8Array(2) [ 1, 2 ]",
    "map Map(1) { 'id' => 7n }",
    "stream StreamBody { values: [ true, 1.5 ] }",
    "json { id: 7 }",
    "none TypedValue { type: 'int16', value: 3 }",
  ],
  users: ["send: allowed", "consume: PERMISSION_DENIED"],
  xa: ["in doubt: true", "ready before the commit: 0", "{ amount: 100 }"],
};
