import { Channel } from "../../../client/channel.js";
import { channelSettings } from "../../../client/connect.js";
import { Conversation } from "../../../client/conversation/conversation.js";
import type { RelaisSettings } from "../../../lib/connectors/ferry-settings.js";
import { RelaisError } from "../../../lib/errors/relais-error.js";
import { randomId } from "../../../lib/host/host.js";
import type { Job, Run } from "../job.js";
import { sourceOf } from "../source.js";
import { type Crossing, Ferry } from "./ferry.js";
import { TwoClusters } from "./two-clusters.js";

/** A prepare that an earlier run had sent may arrive late. */
const recoveryMs = 10_000;

export const run: Run<RelaisSettings> = async (job) => {
  const { conversation: here, definition, settings } = job;
  const there = await dial(job);
  const name = `relais-bridge/${here.channel.clusterId}/${definition.name}`;
  const { to, remote, selector } = settings;
  const subscription = remote.startsWith("topic:") && { subscription: name, durable: true, shared: true, amend: true };
  const ends: Omit<Crossing, "commit"> =
    to === undefined
      ? { ...sourceOf(job), source: here, target: there, to: [remote] }
      : { from: remote, options: { selector, ...subscription }, source: there, target: here, to: [to] };
  const clusters = new TwoClusters(ends, `${name}/`, randomId(job.home.host));
  await clusters.recover();
  const keepRecovering = async (): Promise<void> => {
    for (await job.sleep(recoveryMs); !job.stopping.aborted; await job.sleep(recoveryMs)) await clusters.recover();
  };
  keepRecovering().catch((error) => job.fail(error));
  await Ferry.run(job, { ...ends, commit: (taking, giving) => clusters.commit(taking, giving) });
};

async function dial(job: Job<RelaisSettings>): Promise<Conversation> {
  const { servers, user, password, token, tls } = job.settings;
  const options = {
    ...{ servers, user },
    password: await job.secret(password),
    token: token && (async () => (await job.secret(token)) as string),
    tls: typeof tls === "object" ? await job.tls(tls) : tls,
  };
  const channel = new Channel({ ...channelSettings(options), blameless: true });
  const there = new Conversation(channel, job);
  job.atEnd(() => job.leave(there));
  await there.opened;
  // It would reconnect by itself, and look sound meanwhile. A new run finds out what is left.
  channel.onStreamLost = () =>
    channel.close(new RelaisError("UNAVAILABLE", `The link to ${servers.join(", ")} is lost.`));
  const { onClosed } = channel;
  channel.onClosed = (reason) => {
    job.fail(reason);
    onClosed(reason);
  };
  return there;
}
