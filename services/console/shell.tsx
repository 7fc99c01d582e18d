import { useEffect, useState } from "preact/hooks";
import type { Identity } from "../connection-manager/http/api-types.js";
import { login } from "./api.js";
import { type Cluster, loadCluster } from "./cluster-events.js";
import { Connections } from "./connections.js";
import { Connectors } from "./connectors.js";
import { Destination } from "./destination.js";
import { Destinations } from "./destinations.js";
import { type Action, ActionDialog, Actions } from "./dialog.js";
import { Brand } from "./login.js";
import { sections, usePlace } from "./navigation.js";
import { Overview } from "./overview.js";
import { Badge, Problem, type View } from "./parts.js";
import { usePoll } from "./poll.js";
import { switchTheme } from "./theme.js";
import { loadTraffic } from "./traffic.js";

const toastMs = 6000;

/** What all pages share. It keeps polling, so that charts and the cluster's changes have no gaps between pages. */
export function Shell({ identity: { user, isAdministrator, version } }: { identity: Identity }): View {
  const { section, address } = usePlace();
  const { value: traffic, error } = usePoll(loadTraffic, 1000);
  const { value: cluster } = usePoll<Cluster | undefined>(
    async (last) => (isAdministrator ? loadCluster(last) : undefined),
    500,
  );
  const [action, ask] = useState<Action | undefined>(undefined);
  const [toast, setToast] = useState("");
  const [doneCount, setDoneCount] = useState(0);
  useEffect(() => {
    const timer = setTimeout(() => setToast(""), toastMs);
    return () => clearTimeout(timer);
  }, [doneCount]);
  const onEnd = (outcome: string): void => {
    ask(undefined);
    setToast(outcome);
    setDoneCount(doneCount + 1);
  };
  const missing = traffic?.stats.missing ?? [];
  return (
    <Actions.Provider value={{ ask, doneCount }}>
      <header class="bar">
        <span title={`Version ${version}`}>
          <Brand />
        </span>
        <nav>
          {Object.entries(sections)
            .filter(([path]) => isAdministrator || path !== "connectors")
            .map(([path, name], index) => (
              <a
                key={path}
                href={`#/${path}`}
                aria-current={path === section ? "page" : undefined}
                aria-keyshortcuts={`${index + 1}`}
                title={`Key: ${index + 1}`}
              >
                {name}
              </a>
            ))}
        </nav>
        {missing.length > 0 && <Badge tone="warn">Figures lack shard {missing.join(", ")}</Badge>}
        <Badge tone={error ? "bad" : "good"}>
          <i class="dot" />
          {error ? "Stale" : "Live"}
        </Badge>
        {user && <span>{user}</span>}
        <button type="button" class="small" onClick={switchTheme}>
          Theme
        </button>
        {login.authorization && (
          <button type="button" class="small" onClick={() => location.reload()}>
            Log out
          </button>
        )}
      </header>
      <main tabIndex={-1}>
        <Problem text={error && `${error.message} These figures are not current. Trying again…`} />
        {section === "" && <Overview traffic={traffic} cluster={cluster} />}
        {section === "connections" && <Connections isAdministrator={isAdministrator} />}
        {section === "connectors" && <Connectors />}
        {section === "destinations" &&
          (address ? (
            <Destination key={address} address={address} traffic={traffic} isAdministrator={isAdministrator} />
          ) : (
            <Destinations traffic={traffic} />
          ))}
      </main>
      {action && <ActionDialog action={action} onEnd={onEnd} />}
      <output class="toast">{toast}</output>
    </Actions.Provider>
  );
}
