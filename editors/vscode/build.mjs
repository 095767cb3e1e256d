// Bundles the extension into dist/. With --package, adds the server's wheel and writes the .vsix.
import { execFileSync } from "node:child_process";
import { copyFileSync, existsSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { parseArgs } from "node:util";
import { build } from "esbuild";

const { values } = parseArgs({
  options: { package: { type: "boolean" }, out: { type: "string", default: "agent-ls.vsix" } },
});

/** Returns the licence notice of each package that the esbuild `results` include. */
function collectLicenseNotices(results) {
  const inputs = results.flatMap((result) => Object.keys(result.metafile.inputs));
  const directories = new Set(
    inputs.map((path) => /^.*node_modules\/(@[^/]+\/)?[^/]+/.exec(path)?.[0]).filter(Boolean),
  );
  return [...directories].sort().map((directory) => {
    const { name, license } = JSON.parse(readFileSync(`${directory}/package.json`, "utf8"));
    const files = readdirSync(directory).filter((file) => /^licen[cs]e/i.test(file));
    return [`${name} (${license})`, ...files.map((file) => readFileSync(`${directory}/${file}`, "utf8"))].join("\n\n");
  });
}

rmSync("dist", { recursive: true, force: true });
const commonOptions = {
  bundle: true,
  minify: true,
  metafile: true,
  outdir: "dist",
  target: "es2023",
  logLevel: "warning",
};
const results = await Promise.all([
  build({ ...commonOptions, entryPoints: ["src/extension.ts"], platform: "node", external: ["vscode"] }),
  build({ ...commonOptions, entryPoints: { panel: "webview/main.tsx" }, loader: { ".ttf": "file" } }),
]);

if (values.package) {
  writeFileSync("dist/ThirdPartyNotices.txt", collectLicenseNotices(results).join(`\n${"-".repeat(80)}\n`));
  copyFileSync("../../LICENSE", "dist/LICENSE");
  execFileSync("python3", ["-m", "pip", "wheel", "--quiet", "--no-deps", "--wheel-dir", "dist", "../.."], {
    stdio: "inherit",
  });
  const { version } = JSON.parse(readFileSync("package.json", "utf8"));
  if (!existsSync(`dist/agent_ls-${version}-py3-none-any.whl`)) {
    throw new Error(`The extension's version ${version} differs from the server's. Change it with \`npm version\`.`);
  }
  const { createVSIX } = await import("@vscode/vsce");
  await createVSIX({ packagePath: values.out, dependencies: false, allowMissingRepository: true, skipLicense: true });
}
