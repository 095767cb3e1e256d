-- Defines `:Agent`, the <Plug> mappings and autostart. This runs at every start of Neovim, so it loads modules lazily.
if vim.g.loaded_agent_ls then
  return
end
vim.g.loaded_agent_ls = true

if vim.fn.has("nvim-0.11") == 0 then
  return vim.notify("agent-ls needs Neovim 0.11 or later.", vim.log.levels.ERROR)
end

vim.api.nvim_create_user_command("Agent", function(options)
  require("agent-ls.commands").run_command(options)
end, {
  nargs = "*",
  range = true,
  bang = true,
  desc = "Ask the agent, or run one of its commands",
  complete = function(_, line, column)
    return require("agent-ls.commands").complete_command(line:sub(1, column))
  end,
})

for name in ("chat toggle add answer cancel undo redo diff changes next prev keep revert"):gmatch("%S+") do
  vim.api.nvim_set_keymap("n", "<Plug>(agent-ls-" .. name .. ")", "<Cmd>Agent " .. name .. "<CR>", { noremap = true })
end
for name in ("chat add keep revert"):gmatch("%S+") do
  vim.api.nvim_set_keymap("x", "<Plug>(agent-ls-" .. name .. ")", ":Agent " .. name .. "<CR>", {
    noremap = true,
    silent = true,
  })
end

---Starts the server if the `autostart` option is set. Deferred until after the first redraw and the user's `setup()`.
local function schedule_autostart()
  vim.schedule(function()
    if require("agent-ls.config").autostart then
      require("agent-ls.server").start_if_installed()
    end
  end)
end
vim.api.nvim_create_autocmd({ "BufReadPost", "BufNewFile" }, {
  group = vim.api.nvim_create_augroup("agent-ls.start", {}),
  once = true,
  callback = schedule_autostart,
})
if vim.api.nvim_buf_get_name(0) ~= "" then -- A plugin manager may load the plugin after the first file.
  schedule_autostart()
end
