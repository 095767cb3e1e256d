/** Finds the server executable, or installs the server from the wheel bundled with the extension. */

import { spawn } from "node:child_process";
import * as fs from "node:fs/promises";
import { homedir } from "node:os";
import * as path from "node:path";
import type * as vscode from "vscode";
import { getServerSetting } from "../settings";

const IS_WINDOWS = process.platform === "win32";
const PYTHON_NAMES = ["python3", "python3.15", "python3.14", "python"];

async function isExecutable(file: string): Promise<boolean> {
  try {
    await fs.access(file, fs.constants.X_OK);
    return (await fs.stat(file)).isFile();
  } catch {
    return false;
  }
}

function getExecutablePath(directory: string, name: string): string {
  return path.join(directory, IS_WINDOWS ? `${name}.exe` : name);
}

async function findOnPath(name: string): Promise<string | undefined> {
  // Skip relative PATH entries, which could resolve to an executable from the project.
  for (const directory of (process.env.PATH ?? "").split(path.delimiter).filter((entry) => path.isAbsolute(entry))) {
    if (await isExecutable(getExecutablePath(directory, name))) return getExecutablePath(directory, name);
  }
  return undefined;
}

/** Manages a virtual environment for the server in the extension's global storage. */
export class ServerInstaller {
  private readonly installDirectory: string;
  private readonly venvDirectory: string;
  /**
   * Contains only `agent-ls`. It is added to the terminals' PATH, because messages suggest commands such as
   * `agent-ls doctor`.
   */
  private readonly commandDirectory: string;

  constructor(
    private readonly context: vscode.ExtensionContext,
    private readonly log: vscode.OutputChannel,
  ) {
    this.installDirectory = path.join(context.globalStorageUri.fsPath, "server");
    const { version } = context.extension.packageJSON as { version: string };
    this.venvDirectory = path.join(this.installDirectory, version);
    this.commandDirectory = path.join(this.installDirectory, "commands");
  }

  /** Returns the server executables to try, in order. Throws if `agentLs.serverPath` is set but invalid. */
  async findServers(): Promise<string[]> {
    const configuredPath = getServerSetting("serverPath")?.replace(/^~(?=[/\\])/, homedir);
    if (configuredPath) {
      if (path.isAbsolute(configuredPath) && (await isExecutable(configuredPath))) return [configuredPath];
      throw new Error(`Invalid agentLs.serverPath "${configuredPath}". Set it to the absolute path of an executable.`);
    }
    const installedPath = this.getVenvExecutable("agent-ls");
    const candidates = [await findOnPath("agent-ls"), (await isExecutable(installedPath)) ? installedPath : undefined];
    if (candidates[1])
      this.context.environmentVariableCollection.append("PATH", path.delimiter + this.commandDirectory);
    return candidates.filter((program) => program !== undefined);
  }

  /** Creates the virtual environment, with uv if it is on PATH, and installs the bundled wheel into it. */
  async install(): Promise<void> {
    const distDirectory = this.context.asAbsolutePath("dist");
    const wheel = (await fs.readdir(distDirectory)).find((name) => name.endsWith(".whl"));
    if (!wheel)
      throw new Error("This build of the extension contains no server wheel. Package it with `npm run package`.");
    await fs.rm(this.installDirectory, { recursive: true, force: true }); // Includes earlier versions.
    await fs.mkdir(this.installDirectory, { recursive: true });
    const uv = await findOnPath("uv");
    const python = this.getVenvExecutable("python");
    const wheelPath = path.join(distDirectory, wheel);
    if (uv) {
      await this.runProcess(uv, "venv", "--no-project", "--python", ">=3.14", this.venvDirectory);
      await this.runProcess(uv, "pip", "install", "--compile-bytecode", "--python", python, wheelPath);
    } else {
      await this.runProcess(await this.findPython(), "-m", "venv", this.venvDirectory);
      await this.runProcess(python, "-m", "pip", "install", "--disable-pip-version-check", wheelPath);
    }
    await fs.mkdir(this.commandDirectory);
    await fs.copyFile(this.getVenvExecutable("agent-ls"), getExecutablePath(this.commandDirectory, "agent-ls"));
  }

  private getVenvExecutable(name: string): string {
    return getExecutablePath(path.join(this.venvDirectory, IS_WINDOWS ? "Scripts" : "bin"), name);
  }

  /** Returns the first Python 3.14+ on PATH. Throws if there is none. */
  private async findPython(): Promise<string> {
    for (const name of PYTHON_NAMES) {
      const python = await findOnPath(name);
      if (!python) continue;
      try {
        await this.runProcess(python, "-c", "import sys; sys.exit(sys.version_info < (3, 14))");
        return python;
      } catch {
        continue;
      }
    }
    throw new Error("The server needs Python 3.14 or later, or uv, and PATH has neither. Install one, then try again.");
  }

  /** Runs `program` and logs its output. Rejects with the last output line if the exit code is not 0. */
  private runProcess(program: string, ...args: string[]): Promise<void> {
    this.log.appendLine(`$ ${[program, ...args].join(" ")}`);
    const child = spawn(program, args, { cwd: this.installDirectory, stdio: ["ignore", "pipe", "pipe"] });
    let lastOutputLine = "";
    for (const stream of [child.stdout, child.stderr]) {
      stream.setEncoding("utf8").on("data", (text: string) => {
        this.log.append(text);
        lastOutputLine = text.trim().split("\n").at(-1) || lastOutputLine;
      });
    }
    return new Promise((resolve, reject) => {
      child.on("error", reject).on("close", (code) => {
        if (code === 0) resolve();
        else
          reject(new Error(`Server installation failed. Last output of ${path.basename(program)}: ${lastOutputLine}`));
      });
    });
  }
}
