;;; Five routes that all make garbage. The one named by $LEAKY, if any, also keeps 64 KiB a request.
(require :asdf)
(asdf:load-system :hunchentoot)

(defvar *rows* '(("home" . 1) ("users" . 10) ("upload" . 20) ("search" . 50) ("report" . 200)))
(defvar *kept* (list nil))

(hunchentoot:define-easy-handler (answer :uri (constantly t)) ()
  (let ((route (second (uiop:split-string (hunchentoot:script-name*) :separator "/"))))
    (hunchentoot:raw-post-data)
    (when (equal route (uiop:getenv "LEAKY"))
      (sb-ext:atomic-push (make-array 65536 :element-type '(unsigned-byte 8) :initial-element 1) (cdr *kept*)))
    (format nil "~{row ~d~%~}" (loop for row below (or (cdr (assoc route *rows* :test #'equal)) 0) collect row))))

(hunchentoot:start (make-instance 'hunchentoot:easy-acceptor
                                  :address "127.0.0.1"
                                  :port (parse-integer (uiop:getenv "PORT"))
                                  :access-log-destination nil))
(loop (sleep 3600))
