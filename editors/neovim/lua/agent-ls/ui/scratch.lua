-- Creates and configures the plugin's scratch buffers and their windows.
local api = vim.api

local M = {}

---Creates a scratch buffer. If `name` is given, the buffer is named `agent-ls://<name>` and replaces any of that name.
---@param name? string
---@return integer
function M.create_buffer(name)
  local buffer = api.nvim_create_buf(false, true)
  -- Wrapped lines are indented past this pattern: a diff gutter, a list marker or a status icon.
  vim.bo[buffer].formatlistpat = [[\v^([ 0-9]{3}[ 0-9]+ [-+] |[ 0-9]{3}\d+   |\s*([-*+›·✓✗●○!]|\d+[.)]) )]]
  if name then
    name = "agent-ls://" .. name
    if vim.fn.bufexists(name) == 1 then -- Left over from :bdelete or a session file.
      api.nvim_buf_delete(vim.fn.bufadd(name), { force = true })
    end
    api.nvim_buf_set_name(buffer, name)
  end
  return buffer
end

local DEFAULT_WINDOW_OPTIONS = {
  number = false,
  relativenumber = false,
  cursorline = false,
  cursorcolumn = false,
  colorcolumn = "",
  signcolumn = "no",
  foldcolumn = "0",
  foldenable = false,
  list = false,
  spell = false,
  diff = false,
  scrollbind = false,
  cursorbind = false,
  wrap = true,
  linebreak = true,
  breakindent = true,
  breakindentopt = "list:-1",
  showbreak = "NONE",
  smoothscroll = true,
  scrolloff = 0,
  conceallevel = 0,
  statuscolumn = " ",
  fillchars = "eob: ",
  winfixbuf = true,
}

---Applies `DEFAULT_WINDOW_OPTIONS` and then `options` to `window`. They are local to its current buffer, so that no
---file inherits them.
---@param window integer
---@param options table<string, any>
function M.set_window_options(window, options)
  for name, value in pairs(vim.tbl_extend("force", DEFAULT_WINDOW_OPTIONS, options)) do
    api.nvim_set_option_value(name, value, { win = window, scope = "local" })
  end
end

---Maps each of the space-separated `keys` to `action` in `buffer`.
---@param buffer integer
---@param modes string|string[]
---@param keys string
---@param description string
---@param action function|string
---@param options? vim.keymap.set.Opts
function M.map_keys(buffer, modes, keys, description, action, options)
  for key in keys:gmatch("%S+") do
    local defaults = { buffer = buffer, nowait = true, desc = description }
    vim.keymap.set(modes, key, action, vim.tbl_extend("force", defaults, options or {}))
  end
end

return M
