-- Applies the server's events to the transcript, and reloads the history when the conversation changes.
local footer = require("agent-ls.chat.footer")
local server = require("agent-ls.server")
local transcript = require("agent-ls.chat.transcript")
local view = require("agent-ls.chat.view")
local windows = require("agent-ls.chat.windows")

local M = {}

---@type table[]? While a history request is in flight, the events that its response will not contain.
local buffered_events
local reload_count = 0

---Loads the input module on first use.
local function load_input()
  return require("agent-ls.chat.input")
end

---Clears `footer.pending_message` once `event` shows that the server has handled it. A slash command starts no turn, so
---it is added to the transcript when its output arrives. A prompt that failed is returned to the input.
local function resolve_pending_message(event)
  local text = footer.pending_message
  if not text or event.parent then
    return
  elseif event.type == "turn_started" or event.type == "queue_changed" or event.type == "message_joined" then
    footer.pending_message = nil
  elseif event.type == "text" or event.type == "turn_ended" then
    footer.pending_message = nil
    M.handle_event({ type = "message_joined", text = text })
    if event.error and not vim.startswith(text, "/") then
      load_input().restore_message(text)
    end
  end
end

---Shows a notification for `event`, a `turn_ended` event. Used when the chat is closed.
local function notify_turn_ended(event)
  local notify = require("agent-ls.ui.notify")
  if event.reason == "cancelled" then
    notify("Stopped.")
  elseif event.error then
    notify("Failed. :Agent shows why.", vim.log.levels.ERROR)
  else
    notify("Done. :Agent shows the answer.")
  end
end

---Applies `event` to the transcript or the input, and redraws the chat.
function M.handle_event(event)
  if event.type == "history_changed" then
    return M.reload_history()
  elseif event.type == "draft" then
    return load_input().restore_message(event.text)
  end
  resolve_pending_message(event)
  if buffered_events and (event.type == "notice" or not transcript.turn and event.type ~= "turn_started") then
    table.insert(buffered_events, event)
  end
  transcript.apply_event(event)
  if event.type ~= "turn_ended" or event.parent then
    view.schedule_redraw()
  elseif windows.get_transcript_window() then
    view.redraw()
  else
    notify_turn_ended(event)
  end
end

---Requests the session's history and rebuilds the transcript from it. Only the response to the latest call is applied.
function M.reload_history()
  buffered_events = buffered_events or {}
  reload_count = reload_count + 1
  local reload_id = reload_count
  local function apply_history(history)
    if reload_id ~= reload_count then
      return
    end
    transcript.clear()
    vim.iter(vim.list_extend(history.events or {}, buffered_events or {})):each(transcript.apply_event)
    buffered_events = nil
    view.schedule_redraw()
  end
  server.request("history", nil, apply_history, function()
    apply_history({})
  end)
end

---Ends the turn locally with the error `message`, for failures after which the server sends no `turn_ended`.
---@param message string
function M.fail_turn(message)
  M.handle_event({ type = "turn_ended", reason = "failed", error = { message = message } })
end

---Fails the running turn or the pending message after the server exits.
function M.handle_disconnect()
  buffered_events = nil
  if transcript.turn or footer.pending_message then
    M.fail_turn("The server exited before the turn finished.")
  end
end

return M
