;;; Saves a Hunchentoot app as a core, as one would deploy it. Each request for /leak keeps 64 KB for ever.
(require :asdf)
(asdf:load-system :hunchentoot)

(defvar *hoard* (make-hash-table :synchronized t))

(hunchentoot:define-easy-handler (grow :uri "/leak") (number)
  (setf (gethash number *hoard*) (make-string 16384 :initial-element #\x))
  number)

(defun serve ()
  (let ((port (parse-integer (uiop:getenv "PORT"))))
    (hunchentoot:start
     (make-instance 'hunchentoot:easy-acceptor :address "127.0.0.1" :port port :access-log-destination nil)))
  (sleep most-positive-fixnum))

(sb-ext:save-lisp-and-die "/opt/check/leak.core" :toplevel #'serve)
