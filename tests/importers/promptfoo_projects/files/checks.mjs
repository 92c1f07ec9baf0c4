export const startsWithL = async (output) => output.city.startsWith("L");
