// Asio's implementation, compiled once and not in every file that uses it.
#include <boost/asio/impl/src.hpp>
