// Writes one byte of an HWC result. A tap is two source positions and their 11-bit weights.
// A negative position selects an entry behind the table's 256 instead of a pixel's.
__kernel void gather(
    __global const uchar *pixels, const int pitch, __global uchar *result,
    __global const int4 *rows, __global const int4 *columns, __global const uchar *tables,
    const int height, const int width, const int channels)
{
    const int index = get_global_id(0);
    const int y = index / (width * channels), across = index % (width * channels);
    const int channel = across % channels;
    if (y >= height)
        return;

    const int4 row = rows[y * channels + channel], column = columns[across];
    int level = 255 - min(row.x, column.x);
    if (row.x >= 0 && column.x >= 0) {
        __global const uchar *above = pixels + (size_t)row.x * pitch;
        __global const uchar *below = pixels + (size_t)row.y * pitch;
        const int upper = above[column.x] * column.z + above[column.y] * column.w;
        const int lower = below[column.x] * column.z + below[column.y] * column.w;
        // OpenCV drops these bits, in this order, to stay within 16-bit lanes.
        level = ((((upper >> 4) * row.z) >> 16) + (((lower >> 4) * row.w) >> 16) + 2) >> 2;
    }
    result[index] = tables[channel * TABLE_SIZE + level];
}
