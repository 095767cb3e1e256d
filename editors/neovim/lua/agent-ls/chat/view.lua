-- Draws the transcript in its buffer: at most once per frame, only the changed blocks, and only while the chat is open.
local api = vim.api
local block_renderer = require("agent-ls.chat.block_renderer")
local buffer_renderer = require("agent-ls.ui.buffer_renderer")
local footer = require("agent-ls.chat.footer")
local state = require("agent-ls.state")
local transcript = require("agent-ls.chat.transcript")
local windows = require("agent-ls.chat.windows")

local M = {}

local FRAME_INTERVAL_MS = 25

---@class agent_ls.Region
---@field start_row integer The region's first row, 0-based.
---@field lines agent_ls.Line[]

---@type agent_ls.Region[] One region per block, followed by the footer's.
local regions = {}
---The buffer, block list and width that `regions` was rendered for.
local rendered = { buffer = nil, blocks = nil, width = nil }
local redraw_timer = assert(vim.uv.new_timer())
local should_scroll_to_end = false

---Returns the line at the 1-based `row`, its block (nil in the footer), and the block's first non-blank row.
---@param row integer
---@return agent_ls.Line line
---@return agent_ls.Block? block
---@return integer first_row
function M.get_line_at(row)
  local low = 1
  local high = #regions
  while low < high do
    local middle = math.ceil((low + high) / 2)
    if regions[middle].start_row < row then
      low = middle
    else
      high = middle - 1
    end
  end
  local region = regions[low]
  local blank_row_count = region.lines[1].text == "" and #region.lines > 1 and 1 or 0
  return region.lines[row - region.start_row],
    low < #regions and rendered.blocks[low] or nil,
    region.start_row + blank_row_count + 1
end

---Replaces the contents of `region` with `lines`, skipping the leading lines that are unchanged.
---@param region agent_ls.Region
---@param lines agent_ls.Line[]
local function update_region(region, lines)
  local unchanged_count = 0
  while lines[unchanged_count + 1] and lines[unchanged_count + 1] == region.lines[unchanged_count + 1] do
    unchanged_count = unchanged_count + 1
  end
  if unchanged_count < #lines or unchanged_count < #region.lines then
    buffer_renderer.write_lines(
      rendered.buffer,
      region.start_row + unchanged_count,
      region.start_row + #region.lines,
      vim.list_slice(lines, unchanged_count + 1)
    )
  end
  region.lines = lines
end

---Renders the dirty blocks and the footer into `buffer`. Renders everything if `buffer`, `width` or the conversation
---has changed.
local function update_buffer(buffer, width)
  local blocks = transcript.blocks
  if rendered.buffer ~= buffer or rendered.blocks ~= blocks then
    rendered = { buffer = buffer, blocks = blocks }
    should_scroll_to_end = true
    regions = { { start_row = 0, lines = { { text = "" } } } }
    buffer_renderer.write_lines(buffer, 0, -1, regions[1].lines)
  end
  if rendered.width ~= width then
    rendered.width = width
    vim.iter(blocks):each(transcript.mark_dirty)
  end
  local footer_region = table.remove(regions)
  local start_index = math.min(transcript.first_dirty_index, #blocks + 1)
  local row = regions[start_index - 1] and regions[start_index - 1].start_row + #regions[start_index - 1].lines or 0
  for index = start_index, #blocks do
    local region = regions[index] or { lines = {} }
    regions[index] = region
    region.start_row = row
    if blocks[index].dirty then
      blocks[index].dirty = false
      update_region(region, block_renderer.render_block(blocks[index], transcript.get_previous_block(index), width))
    end
    row = row + #region.lines
  end
  transcript.first_dirty_index = math.huge
  footer_region.start_row = row
  update_region(footer_region, footer.render_footer(width, windows.covered_rows))
  table.insert(regions, footer_region)
end

local function scroll_to_end(window, buffer)
  local last_row = api.nvim_buf_line_count(buffer)
  api.nvim_win_call(window, function()
    -- Set topline too high and let winline() scroll down. That puts the last line at the bottom of the window, even
    -- after the text has shrunk.
    vim.fn.winrestview({
      lnum = last_row,
      col = 0,
      topline = math.max(1, last_row - vim.fn.winheight(0) + 1),
      skipcol = 0,
    })
    vim.fn.winline()
  end)
end

---Redraws the chat now, if it is open. Scrolls to the end unless the user has moved away from it.
function M.redraw()
  redraw_timer:stop()
  local window = windows.get_transcript_window()
  if not window then
    return
  end
  local buffer = api.nvim_win_get_buf(window)
  local cursor = api.nvim_win_get_cursor(window)
  local in_footer = rendered.buffer == buffer and cursor[1] > regions[#regions].start_row
  update_buffer(buffer, api.nvim_win_get_width(window) - 2)
  if should_scroll_to_end or in_footer and (cursor[1] == rendered.last_row or window ~= api.nvim_get_current_win()) then
    scroll_to_end(window, buffer)
  end
  should_scroll_to_end = false
  rendered.last_row = api.nvim_buf_line_count(buffer)
  buffer_renderer.highlight_visible_rows(window, M.get_line_at)
  if footer.is_animated() then
    redraw_timer:start(footer.SPINNER_INTERVAL_MS, 0, vim.schedule_wrap(M.redraw))
  end
end

---Redraws the chat within `FRAME_INTERVAL_MS`. `force_scroll` scrolls to the end even if the user has moved away from
---it.
---@param force_scroll? boolean
function M.schedule_redraw(force_scroll)
  should_scroll_to_end = should_scroll_to_end or force_scroll == true
  if not redraw_timer:is_active() or redraw_timer:get_due_in() > FRAME_INTERVAL_MS then
    redraw_timer:start(FRAME_INTERVAL_MS, 0, vim.schedule_wrap(M.redraw))
  end
end

state.add_listener(M.schedule_redraw)
api.nvim_create_autocmd({ "WinScrolled", "TabEnter" }, {
  group = api.nvim_create_augroup("agent-ls.view", {}),
  callback = function(event)
    local window = windows.get_transcript_window()
    if not window then
      return
    end
    local size_change = vim.v.event[tostring(window)]
    if
      size_change
      and size_change.width == 0
      and size_change.height == 0
      and rendered.buffer == api.nvim_win_get_buf(window)
    then
      buffer_renderer.highlight_visible_rows(window, M.get_line_at)
    elseif size_change or event.event == "TabEnter" then
      M.redraw()
    end
  end,
})

return M
