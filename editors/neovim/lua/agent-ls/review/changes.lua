-- Shows the changed files in the quickfix list, and in a side-by-side diff against their original text.
local api = vim.api
local buffers = require("agent-ls.buffers")
local review = require("agent-ls.review")
local scratch = require("agent-ls.ui.scratch")
local server = require("agent-ls.server")
local state = require("agent-ls.state")
local windows = require("agent-ls.chat.windows")

local M = {}

local QUICKFIX_TITLE_PREFIX = "agent-ls"

---Fills the quickfix list with the files changed in `turn`, or in the whole session if it is nil, then calls
---`on_listed`. If no file changed, shows a message instead.
---@param turn? integer
---@param on_listed fun(changes: { uri: string, path: string }[])
local function fill_quickfix_list(turn, on_listed)
  server.request("changes", { turn = turn }, function(changes)
    if not changes[1] then
      return require("agent-ls.ui.notify")("No file has changed.")
    end
    local items = vim.tbl_map(function(change)
      local first_hunk = vim.iter(state.hunks):find(function(hunk)
        return hunk.uri == change.uri
      end)
      local review_suffix = change.open_hunks > 0 and (", %d to review"):format(change.open_hunks) or ""
      return {
        filename = vim.uri_to_fname(change.uri),
        lnum = first_hunk and first_hunk.start + 1 or 1,
        text = ("%s +%d -%d%s"):format(change.status, change.added, change.removed, review_suffix),
      }
    end, changes)
    local is_plugin_list = vim.startswith(vim.fn.getqflist({ title = 0 }).title, QUICKFIX_TITLE_PREFIX)
    local title = ("%s: changes of %s"):format(QUICKFIX_TITLE_PREFIX, turn and "turn " .. turn or "the session")
    vim.fn.setqflist({}, is_plugin_list and "r" or " ", { title = title, items = items })
    on_listed(changes)
  end)
end

local function open_quickfix_window(item_count)
  local chat_window = windows.get_transcript_window()
  if chat_window and windows.find_file_window() and api.nvim_win_get_width(chat_window) == vim.o.columns then
    windows.close() -- With the chat and the list both below it, the file would be too short to read.
  end
  vim.cmd("botright copen " .. math.min(item_count, 8))
  windows.resize_input()
end

---Opens the quickfix window with the files changed in `turn`, or in the whole session if it is nil.
---@param turn? integer
function M.show_changed_files(turn)
  fill_quickfix_list(turn, function(changes)
    open_quickfix_window(#changes)
  end)
end

---Loads the text of `change.uri` from before `turn` into `original_window`, and diffs it against `file_window`.
local function diff_against_original(original_window, file_window, change, turn)
  local file_buffer = api.nvim_win_get_buf(file_window)
  server.request("original", { uri = change.uri, turn = turn }, function(original)
    if
      not (api.nvim_win_is_valid(original_window) and api.nvim_win_is_valid(file_window))
      or api.nvim_win_get_buf(file_window) ~= file_buffer
    then
      return
    end
    local original_buffer = api.nvim_win_get_buf(original_window)
    vim.bo[original_buffer].modifiable = true
    api.nvim_buf_set_lines(
      original_buffer,
      0,
      -1,
      true,
      require("agent-ls.ui.styled_lines").split_text(original.text or "")
    )
    vim.bo[original_buffer].modifiable = false
    vim.bo[original_buffer].filetype = vim.bo[file_buffer].filetype
    review.diff_buffer = file_buffer
    review.show_hunks()
    local checkpoint_label = turn and "before turn " .. turn or "before the session"
    vim.wo[original_window][0].statusline = (" %s, %s%%=:q closes "):format(
      require("agent-ls.status").escape_statusline(change.path),
      checkpoint_label
    )
    api.nvim_win_call(file_window, function()
      vim.cmd("diffoff!")
      vim.fn.win_execute(original_window, "diffthis")
      vim.cmd("diffthis")
    end)
  end)
end

---Opens a tab page that diffs a changed file against its text from before `turn`, or before the session if it is nil.
---Moving through the quickfix list switches files.
---@param turn? integer
function M.open_diff_tab(turn)
  local current_buffer = api.nvim_get_current_buf()
  fill_quickfix_list(turn, function(changes)
    local function find_change_index(buffer)
      return (
        vim.iter(ipairs(changes)):find(function(_, change)
          return buffers.find_loaded_buffer(change.uri) == buffer
        end)
      )
    end
    vim.cmd("tabnew | setlocal bufhidden=wipe")
    local file_window = api.nvim_get_current_win()
    local original_buffer = scratch.create_buffer()
    local original_window = api.nvim_open_win(original_buffer, false, { split = "left" })
    vim.bo[original_buffer].bufhidden = "wipe"
    vim.wo[original_window].winfixbuf = true
    scratch.map_keys(original_buffer, "n", "q", "Close the diff", "<Cmd>tabclose<CR>")
    local group = api.nvim_create_augroup("agent-ls.compare." .. file_window, {})
    api.nvim_create_autocmd("BufWinEnter", {
      group = group,
      callback = function(event)
        local index = api.nvim_get_current_win() == file_window and find_change_index(event.buf)
        if index then
          diff_against_original(original_window, file_window, changes[index], turn)
        elseif api.nvim_get_current_win() == file_window then
          vim.cmd("diffoff!")
        end
      end,
    })
    api.nvim_create_autocmd("WinClosed", { -- Closing either window closes the tab page.
      group = group,
      pattern = { tostring(original_window), tostring(file_window) },
      callback = function()
        api.nvim_del_augroup_by_id(group)
        local tab = api.nvim_win_get_tabpage(file_window)
        vim.fn.win_execute(file_window, "diffoff!")
        vim.schedule(function()
          if api.nvim_tabpage_is_valid(tab) then
            pcall(vim.cmd.tabclose, api.nvim_tabpage_get_number(tab))
          end
          review.diff_buffer = nil
          review.show_hunks()
        end)
      end,
    })
    if #changes > 1 then
      open_quickfix_window(#changes)
      api.nvim_set_current_win(file_window)
    end
    vim.cmd("silent cc " .. (find_change_index(current_buffer) or 1))
  end)
end

return M
