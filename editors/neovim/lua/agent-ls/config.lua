-- The plugin's options, initialized to their defaults. `setup()` updates this table in place.

---@class agent_ls.Config
---@field cmd? string[] The command that starts the server.
---@field settings? table<string, any> agent-ls configuration keys. They override its configuration files.
---@field autostart? boolean Start the server when the first file opens, instead of on the first request.
---@field position? "auto"|"right"|"left"|"bottom" Where the chat opens.
---@field size? number The chat's width in columns or height in lines. A value below 1 is a fraction of the screen.
---@field review_keys? table<"next"|"prev"|"keep"|"revert", string|false> Mapped in a buffer while it has open hunks.
return {
  cmd = { "agent-ls", "--stdio" },
  settings = {},
  autostart = true,
  position = "auto",
  size = nil,
  review_keys = { next = "]c", prev = "[c", keep = "dp", revert = "do" },
}
