/* Stands in for a client on Windows. It prints each of its arguments on a line, in UTF-8, and exits with 7. */
#include <stdio.h>
#include <windows.h>

int wmain(int count, wchar_t **arguments) {
    for (int index = 1; index < count; index++) {
        char text[8192];
        WideCharToMultiByte(CP_UTF8, 0, arguments[index], -1, text, sizeof text, NULL, NULL);
        puts(text);
    }
    return 7;
}
