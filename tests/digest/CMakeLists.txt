trapline_test(digest digest_test.cpp)
