# A syscall budget as a CTest test: cmake -S examples -B build/cmake, build it, and run ctest there.
cmake_minimum_required(VERSION 3.16)
project(mail_queue C)
enable_testing()

add_executable(mail_queue mail_queue.c)
add_test(NAME maintain_is_cheap COMMAND c2sys -q --max 8 --max fsync=0 maintain -- $<TARGET_FILE:mail_queue>)
