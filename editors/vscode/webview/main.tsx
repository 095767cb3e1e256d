/** The webview's entry point. */

import "@vscode/codicons/dist/codicon.css";
import "./styles/base.css";
import "./styles/transcript.css";
import "./styles/code.css";
import "./styles/footer.css";
import { render } from "preact";
import type { HostMessage } from "../shared/messages";
import { Composer } from "./footer/Composer";
import { DialogView } from "./footer/DialogView";
import { ChangedFilesSection, PlanSection, QueueSection } from "./footer/StatusSections";
import { executeCommand, postMessage } from "./host";
import { dialogs, handleHostMessage, isBusy, serverState } from "./state";
import { TranscriptView } from "./transcript/TranscriptView";
import { ServerSetup } from "./Welcome";

function App() {
  if (serverState.value.kind !== "ready") return <ServerSetup state={serverState.value} />;
  const [dialog] = dialogs.value;
  return (
    <>
      <TranscriptView />
      <footer class="chat-footer">
        {dialog && <DialogView key={dialog.key} dialog={dialog} />}
        <div class="status-sections">
          <PlanSection />
          <ChangedFilesSection />
          <QueueSection />
        </div>
        <Composer />
      </footer>
    </>
  );
}

window.addEventListener("message", (event: MessageEvent<HostMessage>) => handleHostMessage(event.data));
window.addEventListener("focus", () => postMessage({ type: "focused" }));
window.addEventListener("keydown", (event) => {
  if (event.key === "Escape" && !event.defaultPrevented && !event.isComposing && isBusy.value) executeCommand("cancel");
});
render(<App />, document.body.appendChild(document.createElement("main")));
postMessage({ type: "ready" });
if (document.hasFocus()) postMessage({ type: "focused" });
