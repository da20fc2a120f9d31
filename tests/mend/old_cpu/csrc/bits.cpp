#include <vector>

double largest_byte() {
  std::vector<double> values = {1.0};
  return values[0] * std::numeric_limits<unsigned char>::max();  // breaks
}
