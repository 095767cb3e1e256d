(require 'eglot)
(defclass agent-ls (eglot-lsp-server) () :documentation "The agent-ls language server.")

(defun agent-ls--find-server ()
  "Return this project's running agent-ls server, or nil."
  (seq-find #'agent-ls-p (cons (eglot-current-server) (gethash (eglot--current-project) eglot--servers-by-project))))

(defun agent-ls--attach-buffer (server)
  "Attach SERVER to the current buffer, unless Eglot already manages the buffer."
  (unless (eglot-managed-p)
    (setq-local eglot-send-changes-idle-time 0)
    (setq eglot--cached-server server)
    (eglot--maybe-activate-editing-mode)))

(defun agent-ls--maybe-attach ()
  "Attach agent-ls to the current buffer if no other server is installed for it.
Eglot supports only one server per buffer."
  (when-let* ((server (and buffer-file-name (not (file-remote-p buffer-file-name)) (agent-ls--find-server))))
    (unless (ignore-errors (executable-find (car (nth 3 (eglot--guess-contact)))))
      (agent-ls--attach-buffer server))))
(add-hook 'find-file-hook #'agent-ls--maybe-attach)

(defun agent-ls-start ()
  "Return this project's agent-ls server, starting it if necessary."
  (interactive)
  (or (agent-ls--find-server)
      (let ((eglot-sync-connect t))
        (prog1 (eglot--connect '(agent-ls) (eglot--current-project) 'agent-ls '("agent-ls" "--stdio") '("plaintext"))
          (dolist (buffer (buffer-list)) (with-current-buffer buffer (agent-ls--maybe-attach)))))))

(defun agent-ls--flush-changes (server)
  "Send SERVER the pending changes of all its buffers."
  (dolist (buffer (eglot--managed-buffers server))
    (with-current-buffer buffer (eglot--signal-textDocument/didChange))))

(cl-defmethod eglot-handle-request :around ((server agent-ls) (_ (eql workspace/applyEdit)) &key &allow-other-keys)
  "Send pending changes before the version check, and send the applied edit without waiting for a key press."
  (agent-ls--flush-changes server)
  (unwind-protect (let ((inhibit-message t) (message-log-max nil)) (cl-call-next-method))
    (agent-ls--flush-changes server)))

(cl-defmethod eglot-handle-request :before ((server agent-ls) (_ (eql window/showDocument))
                                            &key uri selection &allow-other-keys)
  "Attach SERVER to URI, a chat or diff document outside the project, and move to SELECTION.
Eglot itself does not scroll a window that is already open."
  (with-current-buffer (find-file-noselect (eglot-uri-to-path uri))
    (auto-save-mode -1)
    (agent-ls--attach-buffer server)
    (when-let* ((window (and selection (get-buffer-window))))
      (set-window-point window (car (eglot-range-region selection))))))

(defun agent-do (command &optional argument)
  "Run an agent-ls COMMAND, such as undo or cancel."
  (interactive "sagent-ls command: ")
  (agent-ls--flush-changes (agent-ls-start))
  (jsonrpc-request (agent-ls-start) :workspace/executeCommand
                   `(:command ,(concat "agent-ls." command) :arguments ,(vector argument))))

(defun agent-ask (prompt)
  "Send PROMPT to agent-ls, with the region if there is one."
  (interactive "sAgent: ")
  (agent-do "ask" `(:prompt ,prompt :uri ,(eglot-path-to-uri (or buffer-file-name default-directory))
                    ,@(when (and buffer-file-name (use-region-p))
                        `(:range (:start (:line ,(1- (line-number-at-pos (region-beginning) t)) :character 0)
                                  :end (:line ,(line-number-at-pos (1- (region-end)) t) :character 0)))))))

(keymap-global-set "C-c A a" #'agent-ask)
(keymap-global-set "C-c A ." (lambda () (interactive) (agent-ls-start) (call-interactively #'eglot-code-actions)))
(pcase-dolist (`(,key . ,command) '((y . "approve") (n . "deny") (c . "cancel") (u . "undo")
                                    (d . "diff") (o . "chat") (s . "send")))
  (keymap-global-set (format "C-c A %s" key) `(lambda () (interactive) (agent-do ,command))))
