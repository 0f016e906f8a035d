headroom_program(example-leaky leaky.cpp)
