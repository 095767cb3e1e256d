-- Shows messages to the user.

---Shows `text` with `vim.notify`. If it does not fit on the command line and the chat is open, it goes into the chat
---instead, because Neovim's hit-enter prompt would consume the user's next key.
---@param text string
---@param level? integer
return function(text, level)
  local message = "agent-ls: " .. text:gsub("%z", "")
  local fits = not text:find("\n") and vim.api.nvim_strwidth(message) < vim.v.echospace
  local windows = package.loaded["agent-ls.chat.windows"]
  if not fits and windows and windows.get_transcript_window() then
    local levels = { [vim.log.levels.WARN] = "warning", [vim.log.levels.ERROR] = "error" }
    require("agent-ls.chat.event_handler").handle_event({
      type = "notice",
      text = text,
      level = levels[level] or "info",
    })
  else
    vim.notify(message, level)
  end
end
