headroom_program(example-hello hello.cpp)
headroom_program(example-leaky leaky.cpp)

find_package(SQLite3 REQUIRED)
headroom_program(example-notes notes/main.cpp notes/page.cpp notes/store.cpp)
target_link_libraries(example-notes PRIVATE SQLite::SQLite3)
