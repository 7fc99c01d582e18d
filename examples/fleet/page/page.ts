// Draws the positions that arrive over STOMP. What a message says is only ever set as text.
import type { Position } from "../position.js";

declare const StompJs: typeof import("@stomp/stompjs");

const trailLength = 20;
const map = document.querySelector("#map") as SVGSVGElement;
const table = document.querySelector("#trucks") as HTMLTableSectionElement;
const status = document.querySelector("#status") as HTMLOutputElement;

function draw(parent: SVGElement, shape: string): SVGElement {
  return parent.appendChild(document.createElementNS("http://www.w3.org/2000/svg", shape));
}

/** Gives the function that moves it. */
function addTruck(name: string): (position: Position) => void {
  const [trail, marker, row] = [draw(map, "polyline"), draw(map, "g"), table.insertRow()];
  for (const { style } of [trail, marker, row]) style.setProperty("--truck", `oklch(62% 0.18 ${row.rowIndex * 59}deg)`);
  marker.classList.add("truck");
  draw(marker, "circle");
  draw(marker, "text").textContent = name;
  row.insertCell().textContent = name;
  const [speed, report] = [row.insertCell(), row.insertCell()];
  let points: string[] = [];

  return ({ x, y, speedKmh, sequence }) => {
    // The marker is still gliding to the newest point, so the trail ends at the one before.
    trail.setAttribute("points", points.join(" "));
    points = [...points.slice(-trailLength), `${x},${y}`];
    marker.style.translate = `${x}px ${y}px`;
    speed.textContent = String(speedKmh);
    report.textContent = String(sequence);
  };
}

function showStatus(isLive: boolean): void {
  status.textContent = isLive ? "Live" : "Reconnecting";
  status.classList.toggle("live", isLive);
}

const trucks = new Map<string, ReturnType<typeof addTruck>>();
const { stompUrl } = await (await fetch("/settings.json")).json();
const client = new StompJs.Client({
  brokerURL: stompUrl,
  reconnectDelay: 1000,
  onConnect() {
    showStatus(true);
    client.subscribe("/topic/fleet.positions.*", ({ body }) => {
      const position: Position = JSON.parse(body);
      const move = trucks.get(position.truck) ?? addTruck(position.truck);
      trucks.set(position.truck, move);
      move(position);
    });
  },
  onWebSocketClose: () => showStatus(false),
});
client.activate();
