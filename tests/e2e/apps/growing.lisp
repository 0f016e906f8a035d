;;; Keeps `kb` kibibytes for ever at each request to /grow.

(require "asdf")
(asdf:load-system "hunchentoot")

(defvar *hoard* (list nil))

(defun grow ()
  (let ((bytes (* 1024 (parse-integer (or (hunchentoot:get-parameter "kb") "0")))))
    (sb-ext:atomic-push (make-string bytes :element-type 'base-char :initial-element #\7) (cdr *hoard*))
    (format nil "got ~@[~a~]" (hunchentoot:raw-post-data :force-text t))))

(defun serve ()
  (setf hunchentoot:*dispatch-table* (list (hunchentoot:create-prefix-dispatcher "/" 'grow)))
  (hunchentoot:start (make-instance 'hunchentoot:easy-acceptor
                                    :port (parse-integer (uiop:getenv "PORT"))
                                    :address "127.0.0.1"
                                    :access-log-destination nil))
  (sb-thread:wait-on-semaphore (sb-thread:make-semaphore)))
