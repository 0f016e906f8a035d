#pragma once

// The library, except for JSON (<headroom/json.hpp>) and the test client (<headroom/testing.hpp>).

#include <headroom/account.hpp>
#include <headroom/app.hpp>
#include <headroom/live.hpp>
#include <headroom/request.hpp>
#include <headroom/response.hpp>
