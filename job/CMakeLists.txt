# The job library runs a command as a transaction. It takes options and never argv, and knows nothing of cli/.
# The folder protocol/ has only headers, so that the Slurm plugin can use it without linking this library.
file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cpp)
add_library(canny_job STATIC ${sources})
share_headers(canny_job)
target_link_libraries(canny_job PUBLIC canny_stagers)
