import type { Subscribe } from "../../gen/relais/internal/v1/requests.js";
import type { Consume } from "../../gen/relais/v1/broker.js";
import { invalidArgument } from "../../lib/errors/relais-error.js";
import { aKey, checkValue } from "../../lib/errors/settings.js";
import type { Address } from "../../lib/message/address.js";
import { formatAddress, subscriptionAddress } from "../../lib/message/address.js";
import type { Visitor } from "./visitor.js";

export function subscriptionOf(
  address: Address,
  consume: Consume,
  { connectionId, clientId, pass }: Visitor,
  key: string,
): Subscribe | undefined {
  const { subscription, noLocal, selector } = consume;
  if (address.kind !== "topic") {
    if (subscription !== undefined || noLocal)
      throw invalidArgument(`Only a topic has subscriptions and noLocal, and ${consume.address} is none.`);
    return undefined;
  }
  const { name = "", durable = false, shared = false, global = false } = subscription ?? {};
  if (subscription !== undefined) checkValue("A subscription's name", name, aKey);
  if (subscription !== undefined && !durable && !shared)
    throw invalidArgument("A subscription with a name must be durable, shared or both.");
  if (noLocal && shared) throw invalidArgument("A shared subscription cannot have noLocal.");
  if (noLocal && durable && clientId === "")
    throw invalidArgument("A durable subscription with noLocal needs a connection with a client id.");

  const named = subscriptionAddress(global ? "" : clientId, name);
  const local = durable ? clientId : connectionId;
  return {
    address: durable ? named : shared ? `shared-${named}` : `consumer:${key}`,
    interest: {
      pattern: formatAddress(address),
      selector: selector.trim(),
      noLocal: noLocal ? local : "",
      durable,
      shared,
      user: pass.user,
    },
    create: subscription === undefined,
    amend: subscription?.amend,
  };
}
