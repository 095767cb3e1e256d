// The opencode plugin that forwards tool calls to agent-ls. The agent's config denies every tool, and only this plugin
// allows any, so no tool can run if opencode does not load it.

/** Posts `body` to the bridge handler `handlerName`, and returns its JSON response. */
async function postToBridge(handlerName, body) {
  // A command, or a user's approval, can take longer than the default timeout.
  const options = { method: "POST", body: JSON.stringify(body), timeout: false }
  const response = await fetch(`${process.env.AGENT_LS_BRIDGE}/${handlerName}`, options)
  if (!response.ok) throw new Error(`agent-ls responded to ${handlerName} with HTTP status ${response.status}`)
  return response.json()
}

/** Returns an opencode tool that executes the agent-ls tool `name`. The `tool.definition` hook sets its schema. */
function createProxyTool({ name, description }) {
  return {
    description,
    args: {},
    execute: async (input) => (await postToBridge("execute", { name, input })).output,
  }
}

export default async function createAgentLsPlugin() {
  const { agentName, permission, tools } = await postToBridge("initialize", {})
  return {
    tool: Object.fromEntries(tools.map((tool) => [tool.name, createProxyTool(tool)])),
    async config(config) {
      config.agent[agentName].permission = permission
    },
    async "tool.definition"({ toolID }, definition) {
      definition.jsonSchema = tools.find(({ name }) => name === toolID)?.inputSchema ?? definition.jsonSchema
    },
    async "tool.execute.before"({ tool, callID }, { args }) {
      const { denialReason } = await postToBridge("authorize", { name: tool, id: callID, input: args })
      if (denialReason) throw new Error(denialReason)
    },
  }
}
