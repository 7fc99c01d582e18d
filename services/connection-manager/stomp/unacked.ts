import type { ReceivedMessage } from "../../../client/message.js";
import type { Subscription } from "./subscription.js";

export interface Unacked {
  readonly key: string;
  readonly serial: number;
  readonly message: ReceivedMessage;
  readonly subscription: Subscription;
}

/** A connection's messages that await an ACK, by what that will call them. */
export class UnackedMessages {
  /** Before 1.2 an ACK names the message's id, which several can have. */
  hasOwnKeys = false;
  private readonly byKey = new Map<string, Unacked[]>();
  private serial = 0;

  /** Gives the key. Where it can, that is the message's id, which many apps use whatever the version. */
  add(subscription: Subscription, message: ReceivedMessage): string {
    const [serial, { id }] = [++this.serial, message];
    const isFit = !this.byKey.has(id) && !/[\0\r\n]/.test(id);
    const key = isFit || !this.hasOwnKeys ? id : `delivery-${serial}`;
    const unacked = { key, serial, message, subscription };
    subscription.held.add(unacked);
    this.index(unacked);
    return key;
  }

  /** Takes the message out, and in the mode "client" all before it. */
  take(key: string, subscriptionId: string | undefined): Unacked[] {
    const named = this.byKey.get(key)?.find(({ subscription: { id } }) => id === (subscriptionId ?? id));
    if (named === undefined) return [];
    const taken: Unacked[] = [];
    for (const each of named.subscription.isCumulative ? named.subscription.held : [named]) {
      taken.push(each);
      this.remove(each);
      if (each === named) break;
    }
    return taken;
  }

  /** Their transaction was aborted. */
  putBack(taken: readonly Unacked[]): void {
    for (const each of taken) {
      each.subscription.held.add(each);
      this.index(each);
    }
    for (const subscription of new Set(taken.map((each) => each.subscription))) {
      subscription.held = new Set(Array.from(subscription.held).sort((left, right) => left.serial - right.serial));
      subscription.onRoom();
    }
  }

  forget(subscription: Subscription): void {
    for (const each of subscription.held) this.remove(each);
  }

  private index(unacked: Unacked): void {
    if (this.byKey.get(unacked.key)?.push(unacked) === undefined) this.byKey.set(unacked.key, [unacked]);
  }

  private remove(unacked: Unacked): void {
    const namesakes = this.byKey.get(unacked.key) as Unacked[];
    unacked.subscription.held.delete(unacked);
    if (namesakes.length === 1) this.byKey.delete(unacked.key);
    else namesakes.splice(namesakes.indexOf(unacked), 1);
  }
}
