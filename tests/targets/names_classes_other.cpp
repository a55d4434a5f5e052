#include "names_classes.hpp"

void Widget::draw() {}
