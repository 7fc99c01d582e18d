import { expect, onTestFinished, test } from "vitest";
import { freeAddress } from "../../services/cli/free-ports.js";
import { connectTo, useBroker } from "../support/broker.js";
import { declare, serviceThat, whenIn } from "../support/connectors.js";
import { guardedBroker } from "../support/logins.js";
import { button, confirm, openPage, photograph, region, sees } from "./browser.js";

const broker = useBroker();
const markup = "<img src=x onerror=alert(1)>";

test.each(["light", "dark"] as const)("connectors are watched, stopped and started, in %s", async (colorScheme) => {
  const app = await connectTo(broker);
  const service = await serviceThat(({ body }, response) => response.writeHead(body === "bad" ? 400 : 200).end());
  await declare(app, "routes", { review: { from: "topic:sales.>", to: ["queue:review", "queue:audit"] } });
  await declare(app, "connectors", {
    billing: { type: "http", from: "queue:invoices", url: service.url },
    edge: {
      type: "relais",
      from: "queue:out",
      servers: [await freeAddress()],
      remote: "queue:in",
      user: "u",
      password: { env: markup },
    },
  });
  await app.send("invoices", "bad");
  const load = setInterval(() => app.send("topic:sales.eu", "sale").catch(() => {}), 20);
  onTestFinished(() => clearInterval(load));

  const page = await openPage(`http://${broker.http}/`, { colorScheme });
  await page.getByRole("link", { name: "Connectors", exact: true }).click();
  const row = (name: string) => page.getByRole("row").filter({ has: page.locator("b", { hasText: name }) });
  const cell = (name: string, index: number) =>
    expect.poll(() => row(name).getByRole("cell").nth(index).textContent(), { timeout: 20_000 });
  await cell("review", 2).toMatch(/^running on \S+$/);
  await cell("review", 5).toMatch(/^[1-9]/);
  await cell("billing", 7).toMatch(/^1invoices\.fault/);
  await cell("edge", 2).toMatch(/^failing/);
  await sees(row("edge"), markup);
  expect(await page.locator("main img").count()).toBe(0);
  expect(await row("edge").getByRole("link").allTextContents()).toEqual(["queue:out", "out.fault"]);
  expect(await button(page, "Stop accepting: review").count()).toBe(0);

  await confirm(page, "Stop sending: billing", "Stop");
  await whenIn(app, "billing", "stopped");
  await app.send("invoices", "late");
  await confirm(page, "Stop accepting: billing", "Stop");
  await cell("billing", 2).toMatch(/^stopped not accepting/);
  await expect(app.send("invoices", "refused")).rejects.toMatchObject({ code: "PAUSED" });
  await photograph(page, `connectors-${colorScheme}`);
  await confirm(page, "Start sending: billing", "Start");
  await cell("billing", 4).toBe("1");
  await confirm(page, "Start accepting: billing", "Start");
  await cell("billing", 2).toMatch(/^running on/);
  expect(service.bodies()).toEqual(["bad", "late"]);

  await page.getByRole("link", { name: "topic:sales.>" }).click();
  await sees(page.getByRole("heading", { level: 1 }), /relais\/connectors\/review-/);
  await page.keyboard.press("4");
  await page.getByRole("link", { name: "invoices.fault" }).click();
  await sees(region(page, "Messages"), "bad");
});

test("only an administrator has the page", async () => {
  const routes = { hidden: { from: "queue:orders", to: ["queue:elsewhere"] } };
  const { broker } = await guardedBroker({ shop: { rights: { send: ["queue:orders"] } } }, { routes });
  const page = await openPage(`http://${broker.http}/#/connectors`);
  await page.getByLabel("User").fill("shop");
  await page.getByLabel("Password").fill("shop");
  await button(page, "Log in").click();
  await sees(page, /may not see routes and connectors/);
  expect(await page.locator("nav a").allTextContents()).toEqual(["Overview", "Destinations", "Connections"]);
  expect(await page.locator("main").textContent()).not.toContain("hidden");
});
